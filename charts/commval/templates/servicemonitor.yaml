{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "commval.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "commval.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "commval.operatorSelector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      # A result's `namespace` is its validation's, not the operator's.
      honorLabels: true
{{- end }}

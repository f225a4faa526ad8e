{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "commval.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "commval.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "commval.operatorSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: health}]
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- range include "commval.namespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "commval.name" $ }}-runs
  namespace: {{ . | quote }}
  labels: {{- include "commval.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: commval.dev/run, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    # MPI and NCCL listen on any port, without authentication.
    - from:
        - podSelector:
            matchExpressions: [{key: commval.dev/run, operator: Exists}]
{{- end }}
{{- end }}

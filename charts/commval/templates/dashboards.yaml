{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "commval.name" $ }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (include "commval.labels" $ | fromYaml) $.Values.dashboards.labels | toYaml | nindent 4 }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  commval-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}

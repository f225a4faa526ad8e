{{- /*
Stops the operator, gives back the GPUs of running groups and drops every finalizer.
The right to stop the operator exists only while this hook runs.
*/ -}}
{{- $name := printf "%s-uninstall" (include "commval.name" .) -}}
{{- define "commval.hookMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "commval.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  {{- include "commval.hookMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-2"
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [{{ include "commval.name" . }}]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  {{- include "commval.hookMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
{{ include "commval.subjects" . }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "commval.hookMetadata" . | nindent 2 }}
spec:
  backoffLimit: 2
  # Within Helm's own five minutes.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels:
        app.kubernetes.io/name: commval
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
        app.kubernetes.io/component: uninstall
    spec:
      {{- include "commval.podSettings" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: uninstall
          {{- include "commval.containerSettings" . | nindent 10 }}
          args:
            - uninstall
            {{- range include "commval.namespaces" . | fromJsonArray }}
            - --namespace={{ . }}
            {{- end }}
            - --deployment={{ .Release.Namespace }}/{{ include "commval.name" . }}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "commval.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "commval.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "commval.globalName" . }}
  labels: {{- include "commval.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  {{- if .Values.nodeActions.enabled }}
  - apiGroups: [""]
    resources: [nodes, nodes/status]
    verbs: [patch]
  {{- end }}
  # Pods and claims in any namespace can keep a tray busy.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "commval.globalName" . }}
  labels: {{- include "commval.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "commval.globalName" . }}
{{ include "commval.subjects" . }}
{{- range include "commval.namespaces" . | fromJsonArray }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "commval.globalName" $ }}
  namespace: {{ . | quote }}
  labels: {{- include "commval.labels" $ | nindent 4 }}
rules:
  - apiGroups: [commval.dev]
    resources: [commvalidations]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [commval.dev]
    resources: [commvalidationschedules, commvalidationgates]
    verbs: [list, watch]
  - apiGroups: [commval.dev]
    resources: [commvalidations/status, commvalidationschedules/status, commvalidationgates/status]
    verbs: [patch]
  - apiGroups: [commval.dev]
    resources: [commvalidations/finalizers, commvalidationschedules/finalizers, commvalidationgates/finalizers]
    verbs: [update]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [list, watch, create, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [create, delete]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, workloads]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch{{ if ($.Values.passive).enabled }}, create, delete{{ end }}]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "commval.globalName" $ }}
  namespace: {{ . | quote }}
  labels: {{- include "commval.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "commval.globalName" $ }}
{{ include "commval.subjects" $ }}
{{- end }}

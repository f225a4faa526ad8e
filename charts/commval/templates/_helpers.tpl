{{/* The stem of every object's name, short enough for the longest suffix. */}}
{{- define "commval.name" -}}
{{- $name := ternary .Release.Name (printf "%s-commval" .Release.Name) (contains "commval" .Release.Name) -}}
{{- if gt (len $name) 42 -}}
{{- printf "%s-%s" (trunc 33 $name) (sha256sum $name | trunc 8) | replace "." "-" -}}
{{- else -}}
{{- $name | replace "." "-" -}}
{{- end -}}
{{- end }}

{{/* For objects outside the release's namespace, which releases of one name must not share. */}}
{{- define "commval.globalName" -}}
{{ include "commval.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "commval.idlePriorityClass" -}}
{{ include "commval.name" . }}-idle.{{ .Release.Namespace }}
{{- end }}

{{- define "commval.labels" -}}
app.kubernetes.io/name: commval
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "commval.operatorSelector" -}}
app.kubernetes.io/name: commval
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{/* The watched namespaces, as a JSON list. */}}
{{- define "commval.namespaces" -}}
{{ .Values.watchNamespaces | default (list .Release.Namespace) | toJson }}
{{- end }}

{{- define "commval.requireImages" -}}
{{- $missing := list -}}
{{- range $part := list "operator" "workloads" -}}
{{- if not (get $.Values $part).image }}{{ $missing = append $missing (printf "%s.image" $part) }}{{ end -}}
{{- end -}}
{{- if $missing -}}
{{- fail (printf "Set %s. No image is published: build both targets of the Dockerfile, push them to your registry, and pass --set operator.image=REGISTRY/commval-operator:%s --set workloads.image=REGISTRY/commval-workloads:%s (see docs/tasks/install.md)" (join " and " $missing) .Chart.AppVersion .Chart.AppVersion) -}}
{{- end -}}
{{- end }}

{{/* Not empty where the cluster chooses each pod's UID. */}}
{{- define "commval.usersAreAssigned" -}}
{{- if or .Values.usersAreAssigned (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}yes{{ end -}}
{{- end }}

{{/* What the operator's pod and the uninstall pod share. It meets the restricted level. */}}
{{- define "commval.podSettings" -}}
serviceAccountName: {{ include "commval.name" . }}
enableServiceLinks: false
volumes:
  - name: tmp
    emptyDir: {sizeLimit: 16Mi}
{{- $security := .Values.operator.podSecurityContext | default dict }}
{{- if include "commval.usersAreAssigned" . }}
{{- $security = omit $security "runAsUser" "runAsGroup" }}
{{- end }}
securityContext: {{- toYaml $security | nindent 2 }}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values.operator $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "commval.containerSettings" -}}
image: {{ .Values.operator.image | quote }}
imagePullPolicy: {{ .Values.operator.imagePullPolicy }}
command: [python3, -m, commval_operator]
{{- with .Values.operator.extraEnv }}
env: {{ toJson . }}
{{- end }}
volumeMounts:
  - name: tmp
    mountPath: /tmp
resources: {{- toYaml .Values.operator.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "commval.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "commval.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

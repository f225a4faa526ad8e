{{- include "commval.requireImages" . -}}
{{- if eq (int .Values.operator.metricsPort) (int .Values.operator.healthPort) -}}
{{- fail "operator.metricsPort and operator.healthPort must differ" -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "commval.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "commval.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  # There is no leader election: two operators must never run at once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "commval.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "commval.operatorSelector" . | fromYaml) .Values.operator.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.operator.podAnnotations }}
    spec:
      {{- include "commval.podSettings" . | nindent 6 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: operator
          {{- include "commval.containerSettings" . | nindent 10 }}
          args:
            - run
            {{- range include "commval.namespaces" . | fromJsonArray }}
            - --namespace={{ . }}
            {{- end }}
            - {{ printf "--workloads-image=%s" .Values.workloads.image | quote }}
            - --image-pull-policy={{ .Values.workloads.imagePullPolicy }}
            {{- range .Values.workloads.imagePullSecrets }}
            - {{ printf "--image-pull-secret=%s" .name | quote }}
            {{- end }}
            - --idle-priority-class={{ include "commval.idlePriorityClass" . }}
            - {{ printf "--bind-address=%s" .Values.operator.bindAddress | quote }}
            - --metrics-port={{ .Values.operator.metricsPort }}
            - --health-port={{ .Values.operator.healthPort }}
            - {{ printf "--defaults=%s" (.Values.defaults | default dict | toJson) | quote }}
            - --log-level={{ .Values.operator.logLevel }}
            {{- if .Values.nodeActions.enabled }}
            - --node-actions
            - --max-quarantined-nodes={{ int .Values.nodeActions.maxQuarantinedNodes }}
            - --max-held-nodes={{ .Values.nodeActions.maxHeldNodes | default 144 | int }}
            - --max-held-racks={{ dig "maxHeldRacks" 2 .Values.nodeActions | int }}
            {{- with .Values.nodeActions.holdTaintKey }}
            - --hold-taint-key={{ . }}
            {{- end }}
            {{- with .Values.nodeActions.holdAnnotations }}
            - {{ printf "--hold-annotations=%s" (toJson .) | quote }}
            {{- end }}
            {{- end }}
            {{- if (.Values.passive).enabled }}
            {{- $access := mergeOverwrite (dict "runtimeClassName" "nvidia") (omit .Values.passive "enabled") }}
            - {{ printf "--passive=%s" (toJson $access) | quote }}
            {{- end }}
            {{- if include "commval.usersAreAssigned" . }}
            - --users-are-assigned
            {{- end }}
            {{- if .Values.trustRehearsals }}
            - --trust-rehearsals
            {{- end }}
          ports:
            - name: metrics
              containerPort: {{ .Values.operator.metricsPort }}
            - name: health
              containerPort: {{ .Values.operator.healthPort }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5

apiVersion: v1
kind: Service
metadata:
  name: {{ include "commval.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "commval.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  selector: {{- include "commval.operatorSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.operator.metricsPort }}
      targetPort: metrics

apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "commval.idlePriorityClass" . }}
  labels: {{- include "commval.labels" . | nindent 4 }}
description: For onlyIdle validations, which never preempt a job and yield to any.
value: -1
preemptionPolicy: Never

# Waits for each clique's quota in a Kueue LocalQueue. Time in the queue counts against no timeout.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: queued
spec:
  profile: quick
  queueName: validation

# Waits for each clique's quota in a Kueue LocalQueue. It may wait for timeouts.queue, a day by default.
apiVersion: commval.dev/v1alpha1
kind: CommValidation
metadata:
  name: queued
spec:
  profile: quick
  queueName: validation

# The least that serves MPIJobs. COMMVAL_UPSTREAM_CRDS replaces it with mpi-operator's own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mpijobs.kubeflow.org
spec:
  group: kubeflow.org
  scope: Namespaced
  names: {kind: MPIJob, plural: mpijobs, singular: mpijob}
  versions:
    - name: v2beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [mpiReplicaSpecs]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                mpiReplicaSpecs: {type: object, x-kubernetes-preserve-unknown-fields: true}
                slotsPerWorker: {type: integer, default: 1}
                sshAuthMountPath: {type: string, default: /root/.ssh}
                launcherCreationPolicy: {type: string, default: AtStartup}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}

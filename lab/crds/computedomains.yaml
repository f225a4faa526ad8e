# The least that serves ComputeDomains. COMMVAL_UPSTREAM_CRDS replaces it with NVIDIA's own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: computedomains.resource.nvidia.com
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names: {kind: ComputeDomain, plural: computedomains, singular: computedomain}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [channel, numNodes]  # as the older drivers do
              x-kubernetes-validations:
                - {rule: self == oldSelf, message: the spec cannot change}
              properties:
                numNodes: {type: integer, minimum: 0}
                channel:
                  type: object
                  required: [resourceClaimTemplate]
                  properties:
                    allocationMode: {type: string, enum: [Single, All]}
                    resourceClaimTemplate:
                      type: object
                      required: [name]
                      properties:
                        name: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}

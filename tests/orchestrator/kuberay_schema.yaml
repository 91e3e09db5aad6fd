# The fields of a RayCluster and their types, as KubeRay's ray.io/v1 API defines them (raycluster_types.go).
# It leaves out the fields that examples/kuberay.yaml has no use for, so that one is refused until it is added.
# Kubernetes' own schema checks the pods' templates.
type: object
additionalProperties: false
required: [apiVersion, kind, metadata, spec]
properties:
  apiVersion: {const: ray.io/v1}
  kind: {const: RayCluster}
  metadata: {type: object, required: [name]}
  spec:
    type: object
    additionalProperties: false
    required: [headGroupSpec]
    properties:
      rayVersion: {type: string}
      enableInTreeAutoscaling: {type: boolean}
      authOptions:
        type: object
        additionalProperties: false
        properties:
          mode: {enum: [disabled, token]}
      autoscalerOptions:
        type: object
        additionalProperties: false
        properties:
          idleTimeoutSeconds: {type: integer}
          upscalingMode: {enum: [Default, Aggressive, Conservative]}
          version: {enum: [v1, v2]}
      headGroupSpec:
        type: object
        additionalProperties: false
        required: [template]
        properties:
          rayStartParams: &strings {type: object, additionalProperties: {type: string}}
          template: {type: object}
      workerGroupSpecs:
        type: array
        items:
          type: object
          additionalProperties: false
          required: [groupName, minReplicas, maxReplicas, template]
          properties:
            groupName: {type: string}
            replicas: {type: integer}
            minReplicas: {type: integer}
            maxReplicas: {type: integer}
            rayStartParams: *strings
            template: {type: object}

# A cluster that grows from no GPUs when a run waits for some. It needs KubeRay 1.5.1 or later.
# NOT RUN: tests/orchestrator/test_kubernetes.py checks it against the schemas of KubeRay and Kubernetes.
#
# Build the image from rayproject/ray:2.61.0-py311 with `pip install ".[cuda13,cluster]"`, and then:
#
#     kubectl create secret generic tcsweep-bucket --from-env-file=aws.env
#     kubectl apply -f examples/kuberay.yaml
#     kubectl port-forward service/tcsweep-head-svc 8265 &
#     export RAY_AUTH_MODE=token
#     export RAY_AUTH_TOKEN=$(kubectl get secret tcsweep --output jsonpath='{.data.auth_token}' | base64 -d)
#     tcsweep submit saturation --address http://127.0.0.1:8265 --store s3://BUCKET/runs --gpus 4 --wait 1800
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tcsweep
spec:
  rayVersion: "2.61.0"
  authOptions:  # KubeRay makes a token for every pod, and keeps it in a secret with the cluster's name
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 120
  headGroupSpec:
    rayStartParams:
      dashboard-host: "0.0.0.0"
      num-cpus: "0"
    template:
      spec:
        containers:
          - name: ray-head
            image: YOUR_REGISTRY/tcsweep:0.2.0
            envFrom:  # the driver runs here, and is the only one to write
              - secretRef: {name: tcsweep-bucket}
            ports:
              - {name: gcs, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              requests: {cpu: 2, memory: 8Gi}
              limits: {cpu: 2, memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: YOUR_REGISTRY/tcsweep:0.2.0
              resources:  # KubeRay tells Ray of the GPUs in `limits`; the cores compile kernels
                requests: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
                limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}

name: torch-matmul
description: torch.matmul on the problem of spec.yaml.
workload: custom
kernel:
  source: matmul.py
  entry: by_torch
  arguments:
    - {name: a, type: bf16, shape: [M, K]}
    - {name: b, type: bf16, shape: [N, K]}
    - {name: d, type: bf16, shape: [M, N], output: true}
  flops: 2 * M * N * K
  reference: matmul.py
axes: {M: 4096, N: 4096, K: 4096, input_type: bf16, cache: cold}

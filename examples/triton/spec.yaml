name: triton-matmul
description: The tiles, warps and stages of a Triton matmul. torch.yaml has torch.matmul on the same problem.
workload: custom
kernel:
  source: matmul.py
  entry: by_triton
  arguments:
    - {name: a, type: bf16, shape: [M, K]}
    - {name: b, type: bf16, shape: [N, K]}
    - {name: d, type: bf16, shape: [M, N], output: true}
  flops: 2 * M * N * K
  reference: matmul.py
axes:
  M: 4096
  N: 4096
  K: 4096
  input_type: bf16
  cache: cold
  BM: [64, 128]
  BN: [64, 128, 256]
  BK: [32, 64]
  STAGES: [3, 4]
  warps_per_block: [4, 8]
where: K % BK == 0

# Put CUTLASS beside this file first, as a folder or a link named `cutlass`.
name: cutlass-gemm
description: The tiles and clusters of a CUTLASS GEMM on Hopper.
workload: custom
kernel:
  source: gemm.cu
  entry: product<TILE_M, TILE_N, CLUSTER_M>
  compiler: nvcc
  system_include: [cutlass/include]
  options: [--expt-relaxed-constexpr, -DNDEBUG]
  defines: []                     # CUTLASS has names such as M and N of its own
  arguments:
    - {name: a, type: bf16, shape: [M, K]}
    - {name: b, type: bf16, shape: [N, K]}
    - {name: d, type: bf16, shape: [M, N], output: true}
    - {name: m, type: s32, value: M}
    - {name: n, type: s32, value: N}
    - {name: k, type: s32, value: K}
  flops: 2 * M * N * K
  arrays: torch
  reference: reference.py
axes:
  M: 4096
  N: 4096
  K: 4096
  input_type: bf16
  cache: cold
  TILE_M: [128, 256]
  TILE_N: [128, 256]
  CLUSTER_M: [1, 2]
where: TILE_M * TILE_N <= 128 * 256

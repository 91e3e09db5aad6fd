name: tma-tiles
description: Which tile and how many stages suit a Hopper GEMM with TMA?
workload: custom
kernel:
  source: gemm.cu
  entry: gemm<BM, BN, STAGES>
  compiler: nvcc  # the file has host code
  defines: []
  arguments:
    - {name: a, type: bf16, shape: [M, K], passed: false}
    - {name: b, type: bf16, shape: [N, K], passed: false}
    - {name: a_map, tensor_map: a, box: [BM, 64], swizzle: 128}
    - {name: b_map, tensor_map: b, box: [BN, 64], swizzle: 128, pointer: true}
    - {name: d, type: f32, shape: [M, N], output: true}
    - {name: columns, type: s32, value: N}
    - {name: depth, type: s32, value: K}
  grid: [N / BN, M / BM]
  block: 2 * BM + 32
  smem_bytes: STAGES * (128 * (BM + BN) + 16)
  flops: 2 * M * N * K
  expect: {HGMMA: 4 * BN / 128}
  reference: ../product.py
  arrays: cupy
  tolerance: 0.0001
axes:
  M: 4096
  N: 4096
  K: 4096
  BM: [64, 128, 256]
  BN: [128, 256]
  STAGES: [2, 3, 4, 6]
  input_type: bf16
  cache: cold
where:
  - BM * BN <= 128 * 256                    # the sums must fit in the registers
  - STAGES * 128 * (BM + BN) <= 224 * 1024  # and the stages in shared memory

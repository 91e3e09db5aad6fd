name: wmma-tiles
description: Which tiles suit a WMMA GEMM?
workload: custom
kernel:
  source: gemm.cu
  entry: tiled::gemm<BM, BN, BK, WM, WN>
  defines: []  # the axes are template arguments, and no macros
  arguments:
    - {name: a, type: f16, shape: [M, K]}
    - {name: b, type: f16, shape: [N, K]}
    - {name: d, type: f32, shape: [M, N], output: true}
    - {name: columns, type: s32, value: N}
    - {name: depth, type: s32, value: K}
  grid: [N / BN, M / BM]
  block: 32 * (BM / WM) * (BN / WN)
  smem_bytes: 2 * (BM + BN) * (BK + 8) * 2
  flops: 2 * M * N * K
  reference: ../product.py
  arrays: cupy
  tolerance: 0.0001
axes:
  M: 4096
  N: 4096
  K: 4096
  BM: [64, 128, 256]
  BN: [64, 128, 256]
  BK: [16, 32, 64, 128]
  WM: [32, 64]
  WN: [32, 64]
  input_type: f16
  cache: cold
where:
  - 2 <= BM / WM * BN / WN <= 16  # warps
  - BM * BN <= 128 * 256          # the sums must fit in the registers
  - BK * (BM + BN) <= 128 * 320   # and two stages in an H100's shared memory

name: gemm-tuning
description: What do tile, stages, cluster and consumer warpgroups do to the Hopper GEMM?
workload: gemm
axes:
  shape: 4096x4096x4096
  input_type: bf16
  instruction: wgmma
  tile: [m64n256k64, m128n128k64, m128n256k64, m256n128k64]
  stages: [2, 3, 4]
  cluster: [1, 2, 4]
  warps_per_block: [8, 12]
exclude:
  # A consumer holds at most 64x256 sums, and at least 64 rows.
  - {tile: [m128n256k64, m256n128k64], warps_per_block: 8}
  - {tile: m64n256k64, warps_per_block: 12}
include:
  - {instruction: cublas, input_type: bf16}
  - {instruction: wgmma, input_type: bf16}

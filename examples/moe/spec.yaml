name: fused-moe
description: The tiles of a mixture-of-experts layer for each batch size, under the names that servers use.
workload: custom
kernel:
  source: moe.py
  entry: layer
  setup: moe.py
  reference: moe.py
  problem: [M, E, N, K, TOP]
  flops: 6 * M * TOP * N * K
axes:
  M: [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096]
  E: 64                           # experts, a power of two
  N: 1024                         # an expert's width
  K: 2048                         # the model's width
  TOP: 8                          # experts for each token
  BLOCK_SIZE_M: [16, 32, 64, 128, 256]
  BLOCK_SIZE_N: [32, 64, 128, 256]
  BLOCK_SIZE_K: [64, 128, 256]
  GROUP_SIZE_M: [1, 8, 16, 32, 64]
  num_warps: [4, 8]
  num_stages: [2, 3, 4, 5]
  cache: cold
where:
  - N % BLOCK_SIZE_K == 0 and K % BLOCK_SIZE_K == 0 and 2 * N % BLOCK_SIZE_N == 0 and K % BLOCK_SIZE_N == 0
  - BLOCK_SIZE_M * BLOCK_SIZE_N <= 8192 * num_warps     # or the sums could not stay in registers
search:
  over: [BLOCK_SIZE_M, BLOCK_SIZE_N, BLOCK_SIZE_K, GROUP_SIZE_M, num_warps, num_stages]
  default: {BLOCK_SIZE_M: 64, BLOCK_SIZE_N: 64, BLOCK_SIZE_K: 64, GROUP_SIZE_M: 8, num_stages: 3}
  budget: 100

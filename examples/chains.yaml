name: chains
description: A kernel of one's own, audited, verified and timed.
workload: custom
kernel:
  source: chains.cu
  entry: chains
  arguments:
    - {name: a, type: f16, size: 16 * 8}
    - {name: b, type: f16, size: 8 * 8}
    - {name: out, type: f32, size: sm_count * blocks_per_sm * warps_per_block * ILP * 16 * 8, output: true}
    - {name: steps, type: s32, value: 4096}
  grid: sm_count * blocks_per_sm
  block: 32 * warps_per_block
  flops: 2 * 16 * 8 * 8 * ILP * steps * sm_count * blocks_per_sm * warps_per_block
  reference: chains.py
  tolerance: 0.001
  expect: {HMMA: 8 * ILP}
axes:
  ILP: [2, 4]
  warps_per_block: [4, 8]
  input_type: f16

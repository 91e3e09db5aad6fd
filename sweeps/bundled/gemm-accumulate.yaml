name: gemm-accumulate
description: What does an f16 accumulator buy in speed and cost in error, and how much faster are zeros?
workload: gemm
axes:
  shape: [4096x4096x1024, 8192x8192x8192]
  fill: [normal, zeros]
  accumulate_type: [f16, f32]
  instruction: [cublas, mma, wgmma]

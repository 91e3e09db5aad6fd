# The forum comparison of cuBLAS's 16F and 32F compute types, under its protocol. It has no published figure.
name: forum-cublas
workload: gemm
axes:
  instruction: cublas
  shape: 8192x8192x8192
  input_type: f16
  accumulate_type: [f16, f32]
  fill: uniform
  cache: warm
timing: {warmup: 20, launches: 200}

workload: gemm
cases:
  - {label: qkv, n: 6144, k: 4096}
  - {label: again, n: 6144, k: 4096}
  - {label: down, n: 4096, k: 14336, input_type: e4m3}
  - {label: experts, n: 1536, k: 2048, groups: 8, rows_per_token: 2}
axes:
  m: {from: 1, to: 256, times: 4}
  instruction: [cublas, mma]
  input_type: [f16, bf16]
  cache: [cold, warm]
exclude:
  - {label: down, m: 4}
  - {instruction: mma, cache: warm}
where: m * k < 2 ** 21
include:
  - {label: square, shape: 512x512x512, instruction: wmma}

name: accumulate
description: What does an f16 accumulator gain over f32? GeForce GPUs halve the f32 rate.
axes:
  instruction: [wmma, mma, wgmma]
  shape: [m16n16k16, m16n8k8, m16n8k16, m16n8k32, m64n256k16, m64n256k32]
  input_type: [f16, e4m3]
  accumulate_type: [f16, f32]
  ilp: [1, 4]
  warps_per_block: [4, 8]
exclude:
  - {instruction: wgmma, ilp: 4}

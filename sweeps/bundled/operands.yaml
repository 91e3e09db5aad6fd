name: operands
description: Does shared or global memory starve the tensor cores, and what do bank conflicts cost?
axes:
  instruction: [wmma, mma, wgmma]
  shape: [m16n16k16, m16n8k16, m64n32k16, m64n256k16]
  operands: [registers, shared, global]
  smem_padding: [0, 16, 32, 64]
  ilp: [1, 2, 4, 8]
  warps_per_block: [4, 8, 16]
exclude:
  - {instruction: wgmma, ilp: [2, 4, 8]}
  - {instruction: wgmma, warps_per_block: 16}

name: occupancy
description: Does it matter how the warps of an SM are grouped into blocks, and what limits them?
axes:
  instruction: [wmma, mma]
  shape: [m16n16k16, m16n8k8]
  ilp: [1, 2, 16]
  warps_per_block: {from: 1, to: 32, times: 2}
  blocks_per_sm: {from: 1, to: 32, times: 2}
exclude:
  - {instruction: wmma, ilp: [2, 16]}  # it is here for Volta, which has no such mma

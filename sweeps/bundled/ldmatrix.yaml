name: ldmatrix
description: What latency and bandwidth does ldmatrix have, beside plain shared loads?
workload: ldmatrix
axes:
  instruction: [ldmatrix, ld.shared]
  matrices: [x1, x2, x4]
  transpose: [false, true]
  ilp: [1, 4]
  warps_per_block: [1, 4, 16]
include:
  - {instruction: ldmatrix, matrices: x4, smem_padding: 0, ilp: 4, warps_per_block: 16}

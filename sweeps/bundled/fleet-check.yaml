name: fleet-check
description: Which card is slow or wrong? All cards run under load together; read it with `tcsweep fleet`.
placement: every_gpu
axes:
  instruction: [mma, wgmma]
  shape: [m16n8k8, m64n256k16]
  operands: [registers, shared, global]
  ilp: [1, 4]
  warps_per_block: [8, 32]
  mode: sustained
exclude:
  # What remains: the tensor cores by mma and by wgmma, and the memory.
  - {instruction: mma, operands: shared}
  - {instruction: mma, ilp: 1}
  - {instruction: wgmma, operands: registers}
  - {instruction: wgmma, ilp: 4}
  - {operands: [registers, shared], warps_per_block: 32}
  - {operands: global, warps_per_block: 8}

axes:
  instruction: [wmma, mma, mma.sp, wgmma]
  shape: [m16n16k16, m16n8k16, m16n8k32, m64n128k16]
  input_type: [f16, e4m3]
  operands: [registers, shared]
  ilp: 2

axes:
  instruction: [mma, wgmma, mma.sp]
  shape: all
  input_type: [f16, s8, e4m3]
  ilp: [3, 1, 2]
  warps_per_block: {from: 4, to: 16, step: 4}
exclude:
  - {instruction: wgmma, ilp: [2, 3]}
where:
  - n % 64 == 0 or instruction != wgmma
  - ilp * warps_per_block // 5 != 2
timing: {launches: 7}

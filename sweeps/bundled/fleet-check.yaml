name: fleet-check
description: Which GPU is slow or wrong? All GPUs run under load together; read it with `tcsweep fleet`.
placement: every_gpu
axes:
  instruction: [wmma, mma, wgmma]
  shape: [m16n16k16, m16n8k8, m64n256k16]
  operands: [registers, shared, global]
  ilp: [1, 4]
  warps_per_block: [8, 16, 32]
  mode: sustained
exclude:
  # What remains: the tensor cores by each instruction, and the memory by mma and, for Volta, by wmma.
  - {instruction: [wmma, mma], operands: shared}
  - {instruction: mma, ilp: 1}
  - {instruction: wmma, ilp: 4}
  - {instruction: wgmma, operands: registers}
  - {instruction: wgmma, ilp: 4}
  - {operands: [registers, shared], warps_per_block: [16, 32]}
  - {operands: global, warps_per_block: 8}
  - {instruction: mma, warps_per_block: 16}
  - {instruction: wmma, warps_per_block: 32}
include:
  - {instruction: tcgen05, shape: m128n256k16, mode: sustained}
  # Brief loads, for their answers: the memory, the CUDA cores, and each other type by each instruction.
  - {instruction: wmma, shape: m16n16k16, warps_per_block: 8, mode: sustained, load_s: 2, memory_percent: 90}
  - &fma {instruction: fma, shape: m16n8k8, input_type: f32, ilp: 2, warps_per_block: 16, mode: sustained, load_s: 2}
  - {<<: *fma, input_type: f64}
  - &mma {instruction: mma, shape: m16n8k16, input_type: bf16, ilp: 4, warps_per_block: 8, mode: sustained, load_s: 1}
  - {<<: *mma, shape: m16n8k8, input_type: tf32}
  - {<<: *mma, shape: m8n8k4, input_type: f64}
  - {<<: *mma, shape: m16n8k32, input_type: e4m3}
  - {<<: *mma, shape: m16n8k32, input_type: e5m2}
  - {<<: *mma, shape: m16n8k32, input_type: e2m3}
  - {<<: *mma, shape: m16n8k32, input_type: e3m2}
  - {<<: *mma, shape: m16n8k64, input_type: e2m1, scaling: nv}
  - {<<: *mma, shape: m8n8k16, input_type: s8}
  - {<<: *mma, shape: m8n8k16, input_type: u8}
  - {<<: *mma, shape: m8n8k32, input_type: s4}
  - {<<: *mma, shape: m8n8k128, input_type: b1}
  - &wgmma {instruction: wgmma, shape: m64n256k16, input_type: bf16, operands: shared, warps_per_block: 8, mode: sustained, load_s: 1}
  - {<<: *wgmma, shape: m64n256k8, input_type: tf32}
  - {<<: *wgmma, shape: m64n256k32, input_type: e4m3}
  - {<<: *wgmma, shape: m64n256k32, input_type: e5m2}
  - {<<: *wgmma, shape: m64n256k32, input_type: s8}
  - &tcgen05 {instruction: tcgen05, shape: m128n256k16, input_type: bf16, mode: sustained, load_s: 1}
  - {<<: *tcgen05, shape: m128n256k8, input_type: tf32}
  - {<<: *tcgen05, shape: m128n256k32, input_type: e4m3}
  - {<<: *tcgen05, shape: m128n256k32, input_type: e5m2}
  - {<<: *tcgen05, shape: m128n256k32, input_type: e2m3}
  - {<<: *tcgen05, shape: m128n256k32, input_type: e3m2}
  - {<<: *tcgen05, shape: m128n256k32, input_type: s8}
  - {<<: *tcgen05, shape: m128n256k64, input_type: e2m1, scaling: nv}

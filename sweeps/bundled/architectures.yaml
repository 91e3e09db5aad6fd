name: architectures
description: What is each architecture's best dense rate for 16, 8 and 4 bits? A GPU lacks about half of these points.
axes:
  # What `saturation` asks of the older families.
  instruction: tcgen05
  shape: m128n128k16
  ilp: [1, 2]
  warps_per_block: [4, 8]
include:
  # Volta, and Turing.
  - {instruction: wmma, shape: m16n16k16, ilp: 4, warps_per_block: 16}
  - {instruction: mma, shape: m16n8k8, accumulate_type: f16, ilp: 4, warps_per_block: 16}
  - {instruction: mma, shape: m8n8k16, input_type: s8, ilp: 4, warps_per_block: 16}
  # Ampere, Ada and sm_120. GeForce cards reach their peak only into f16.
  - {instruction: mma, shape: m16n8k16, accumulate_type: f16, ilp: 4, warps_per_block: 16}
  - {instruction: mma, shape: m16n8k32, input_type: s8, ilp: 4, warps_per_block: 16}
  - {instruction: mma, shape: m16n8k32, input_type: e4m3, accumulate_type: f16, ilp: 4, warps_per_block: 16}
  - {instruction: mma, shape: m16n8k64, input_type: e2m1, scaling: nv, ilp: 4, warps_per_block: 16}
  # Hopper.
  - {instruction: wgmma, shape: m64n256k16, warps_per_block: 8}
  - {instruction: wgmma, shape: m64n256k32, input_type: s8, warps_per_block: 8}
  - {instruction: wgmma, shape: m64n256k32, input_type: e4m3, warps_per_block: 8}
  # sm_100, 103 and 110.
  - {instruction: tcgen05, shape: m128n256k32, input_type: s8}
  - {instruction: tcgen05, shape: m128n256k32, input_type: e4m3}
  - {instruction: tcgen05, shape: m128n256k64, input_type: e2m1, scaling: nv}
  - {instruction: tcgen05, shape: m256n256k96, input_type: e2m1, scaling: mx, cluster: 2}

name: instructions
description: Which instruction is fastest on this GPU, and which use the tensor cores at all?
axes:
  instruction: all
  shape:
    # wmma
    - m16n16k16
    - m8n32k16
    - m32n8k16
    - m16n16k8
    # mma and mma.sp, and wmma's sub-byte and f64 shapes
    - m8n8k4
    - m8n8k16
    - m8n8k32
    - m8n8k128
    - m16n8k4
    - m16n8k8
    - m16n8k16
    - m16n8k32
    - m16n8k64
    - m16n8k128
    - m16n8k256
    # wgmma and wgmma.sp at their widest
    - m64n256k8
    - m64n256k16
    - m64n256k32
    - m64n256k64
    - m64n256k256
    # tcgen05 and tcgen05.sp at their widest in one block; the sweep `blackwell` has the pairs
    - m128n256k8
    - m128n256k16
    - m128n256k32
    - m128n256k64
    - m128n256k128
  input_type: all
  accumulate_type: all
  scaling: all
  ilp: [1, 4]
  warps_per_block: [4, 8, 16]
exclude:
  # One warp a partition at ilp 1 gives the latency, and several at ilp 4 give the rate.
  - {instruction: [wmma, mma], warps_per_block: 8}
  - {instruction: mma.sp, warps_per_block: 16}  # its emulated forms need too many registers for 16
  - {instruction: [wmma, mma, mma.sp], warps_per_block: 4, ilp: 4}
  - {instruction: [wmma, mma, mma.sp], warps_per_block: [8, 16], ilp: 1}
  - {instruction: [wgmma, wgmma.sp], warps_per_block: 16}
  - {instruction: [wgmma, wgmma.sp], ilp: 4}
  - {instruction: [tcgen05, tcgen05.sp], shape: [m64n256k8, m64n256k16, m64n256k32, m64n256k64]}
  - {instruction: [tcgen05, tcgen05.sp], warps_per_block: [8, 16]}
  - {instruction: [tcgen05, tcgen05.sp], ilp: 4}

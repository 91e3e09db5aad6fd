# The WMMA launch of NVIDIA's forum thread "How to use WMMA efficiently": 132.16 us, 99.2 TFLOP/s on a V100.
# https://forums.developer.nvidia.com/t/how-to-use-wmma-efficiently/157619/4
#
# `registers` is what the compiler makes of the original, whose loads it hoists out of the loop.
# `shared` keeps the loads. It reloads both A and B, where the forum's source reloads only B.
name: forum-wmma
axes:
  instruction: wmma
  shape: m16n16k16
  input_type: f16
  accumulate_type: f16
  operands: [registers, shared]
  warps_per_block: 8
  grid_blocks: 10000
  iterations: 20

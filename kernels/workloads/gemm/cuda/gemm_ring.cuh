// The Hopper GEMM's shared memory: a ring of stages between the producer and the consumers, the consumer
// warps' boxes of output, each stage's block scales, and the barriers. hopper/config.py adds up the same.
#pragma once
#include "gemm_schedule.cuh"

enum Scaling { NONE, ROW, BLOCK };

struct OperandMaps {
  TensorMap whole, edge;  // they differ in their box's rows
};

struct Maps {
  OperandMaps a, b;
  TensorMap d;
};

template <class Op>
struct Ring {
  static constexpr u32 A_BYTES = 128 * Op::TILE_M, STAGE_BYTES = A_BYTES + 128 * Op::TILE_N;
  static constexpr u32 BOX_BYTES = 16 * 2 * Op::BOX_N, BOXES_AT = Op::STAGES * STAGE_BYTES;
  // A scale for each row of A, and 4 for each block of B that a tile can touch: the least that can be copied.
  static constexpr u32 SCALE_BYTES = Op::SCALING == BLOCK ? 4 * Op::TILE_M + 16 * Op::B_BLOCKS : 0;
  static constexpr u32 SCALES_AT = BOXES_AT + 4 * Op::CONSUMERS * Op::BOXES * BOX_BYTES;
  static constexpr u32 BARRIERS_AT = SCALES_AT + Op::STAGES * SCALE_BYTES;

  u32 start;
  u32 stage = 0, parity = 0;  // this thread's place. The parity flips at each lap

  __device__ __forceinline__ void advance() {
    if (++stage == Op::STAGES) stage = 0, parity ^= 1;
  }

  __device__ __forceinline__ u32 a() const { return start + stage * STAGE_BYTES; }
  __device__ __forceinline__ u32 b() const { return a() + A_BYTES; }
  __device__ __forceinline__ u32 a_scales() const { return start + SCALES_AT + stage * SCALE_BYTES; }
  __device__ __forceinline__ u32 b_scales() const { return a_scales() + 4 * Op::TILE_M; }
  __device__ __forceinline__ u32 boxes(u32 warp) const { return start + BOXES_AT + warp * Op::BOXES * BOX_BYTES; }
  __device__ __forceinline__ Barrier full() const { return {start + BARRIERS_AT + 16 * stage}; }
  __device__ __forceinline__ Barrier empty() const { return {start + BARRIERS_AT + 16 * stage + 8}; }
  __device__ __forceinline__ Barrier gathered(u32 warp) const { return {start + BARRIERS_AT + 16 * Op::STAGES + 8 * warp}; }

  __device__ __forceinline__ void init() const {
    for (Ring place = *this; place.parity == 0; place.advance()) {
      place.full().init(2);  // the producers
      place.empty().init(4 * Op::CONSUMERS * Cluster<Op>::SIZE);
    }
    if constexpr (Op::IN_CLUSTER)
      for (int warp = 0; warp < 4 * Op::CONSUMERS; warp++) gathered(warp).init(1);
    publish_barriers();
  }

  // Every block of the cluster writes into this one's stage, so each must learn that a warp has left it.
  __device__ __forceinline__ void release() const {
    if (threadIdx.x % 32 < Cluster<Op>::SIZE) empty().arrive_at(Cluster<Op>::first() + threadIdx.x % 32);
  }

  // From a producer's last place. A block must not end while another's release is on its way to it.
  __device__ __forceinline__ void await_releases() {
#pragma unroll 1
    for (int i = 0; i < Op::STAGES; i++, advance()) empty().wait(parity ^ 1);
  }
};

// The Hopper GEMM's epilogue. Each consumer warp sends its own 16 rows of every slab, so no barrier stands
// between warps. A 16-bit output goes box by box through stmatrix and the copy engine.
//
// All SMs end their tiles together, and a whole tile's stores then hold up the next tile's loads for some
// 2,500 cycles. With DEFER, the rounded tile waits in spare registers and leaves during the next one.
#pragma once
#include "gemm.cuh"
#include "hopper.cuh"
#include "wgmma.cuh"

template <class Op, int SLABS>
struct Epilogue {
  static constexpr int ACROSS = Op::TILE_N / Op::BOX_N, COUNT = SLABS * ACROSS;  // boxes of a tile
  static constexpr int WORDS = Op::BOX_N / 4;                                    // of a thread, in a box

  const Gemm& gemm;
  const TensorMap& map;
  const u32 rooms;  // BOXES of them in shared memory, used in turn
  u32 room = 0, sent = COUNT, top = 0, left = 0;
  u32 held[COUNT][WORDS];

  __device__ __forceinline__ Epilogue(const Gemm& gemm, const TensorMap& map, u32 rooms)
      : gemm(gemm), map(map), rooms(rooms) {}

  // A room is awaited only when it is needed again.
  __device__ __forceinline__ void send(int box) {
    const u32 lane = threadIdx.x % 32, at = rooms + room * (16 * 2 * Op::BOX_N);
    room = room + 1 == Op::BOXES ? 0 : room + 1;
    if (lane == 0) await_stores<(Op::BOXES > 0 ? Op::BOXES - 1 : 0)>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < WORDS / 4; i++)
      stmatrix(at + swizzled<2 * Op::BOX_N>(lane % 16, 2 * i + lane / 16), held[box] + 4 * i);
    publish_shared();
    __syncwarp();
    if (lane == 0) store_box(at, map, left + box % ACROSS * Op::BOX_N, top + box / ACROSS * 64);
  }

  // Registers cannot be indexed at run time, hence a branch for each box.
  __device__ __forceinline__ void send_next() {
    if constexpr (Op::DEFER) {
      if (sent == COUNT) return;
#pragma unroll
      for (int box = 0; box < COUNT; box++)
        if (box == sent) send(box);
      sent++;
    }
  }

  __device__ __forceinline__ void send_rest() {
#pragma unroll
    for (int box = 0; box < COUNT; box++)
      if (Op::DEFER && box >= sent) send(box);
  }

  // Takes over a finished tile, after which its accumulators are free.
  __device__ __forceinline__ void take(const typename Op::Acc (&d)[SLABS][Op::D_REGISTERS], u32 row, u32 column) {
    if constexpr (Op::BOXES == 0) {
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++) store_fragment<Op>(gemm, row + 64 * slab, column, d[slab]);
    } else {
      send_rest();
      top = row, left = column, sent = 0;
#pragma unroll
      for (int box = 0; box < COUNT; box++) {
#pragma unroll
        for (int i = 0; i < WORDS; i++) held[box][i] = packed_pair<Op>(d[box / ACROSS], box % ACROSS * WORDS + i);
        if constexpr (!Op::DEFER) send(box);
      }
    }
  }

  // Shared memory must outlive the copy engine's reads.
  __device__ __forceinline__ void finish() {
    send_rest();
    await_stores<0>();
  }
};

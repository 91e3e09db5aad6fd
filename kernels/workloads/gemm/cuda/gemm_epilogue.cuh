// The Hopper GEMM's epilogue: row scales, the bias and the stores. Each consumer warp does them for its own 16
// rows of every slab, so no barrier stands between warps.
#pragma once
#include "gemm_consumer.cuh"

template <class Op>
__device__ __forceinline__ void scale_rows(Sums<Op>& d, const Gemm& gemm, const Unit& unit, u32 warp) {
  const float* a = gemm.a_scales + unit.product.scale_row + unit.row;
  const float* b = gemm.b_scales + unit.product.index * gemm.b_pitch + unit.column;
  const float *x = (Op::SWAP ? b : a) + first_x<Op>(warp), *y = Op::SWAP ? a : b;
#pragma unroll
  for (int pair = 0; pair < Op::D_REGISTERS / 2; pair++) {
    const float2 both = *(const float2*)(y + pair_column(pair));
#pragma unroll
    for (int slab = 0; slab < Op::SLABS; slab++) {
      const float own = x[64 * slab + pair_row(pair)];
      d[slab][2 * pair] *= own * both.x, d[slab][2 * pair + 1] *= own * both.y;
    }
  }
}

template <class Op>
__device__ __forceinline__ void add_bias(Sums<Op>& d, const Gemm& gemm, const Unit& unit, u32 warp) {
#pragma unroll
  for (int i = 0; i < Op::D_REGISTERS; i++)
#pragma unroll
    for (int slab = 0; slab < Op::SLABS; slab++) {
      const u32 column = Op::SWAP ? first_x<Op>(warp) + 64 * slab + pair_row(i / 2) : pair_column(i / 2) + i % 2;
      d[slab][i] += bias_at<Op>(gemm, unit.column + column);
    }
}

// Stores from registers: 32-bit outputs, and the transposed sums of SWAP, which are few.
template <class Op>
struct DirectStores {
  const Gemm& gemm;

  __device__ __forceinline__ DirectStores(const Gemm& gemm, const TensorMap&, u32) : gemm(gemm) {}
  __device__ __forceinline__ void send_next() {}
  __device__ __forceinline__ void send_rest() {}

  __device__ __forceinline__ void take(const Sums<Op>& d, const Unit& unit, u32 warp, bool is_owner) {
    if (!is_owner) return;
    const Output out = output<Op>(gemm, unit.product.first_row, unit.product.rows);
#pragma unroll
    for (int slab = 0; slab < Op::SLABS; slab++) {
      const u32 x = first_x<Op>(warp) + 64 * slab;
      if constexpr (Op::SWAP) store_transposed(out, unit.row, unit.column + x, d[slab]);
      else store_fragment<Op>(out, unit.row + x, unit.column, d[slab]);
    }
  }

  // 16-bit pairs are turned round in registers first, to be neighbours in a row of D.
  static __device__ __forceinline__ void store_transposed(const Output& out, u32 top, u32 left, const typename Op::Acc* d) {
#pragma unroll
    for (int pair = 0; pair < Op::N / 4; pair++) {
      const u32 row = top + pair_column(pair), column = left + pair_row(pair);
      const auto both = output_pair<Op>(d, pair);
      if constexpr (sizeof both == 8) out.put(row, column, both.x), out.put(row + 1, column, both.y);
      else out.put_pair(top + pair / 2 * 8 + pair_row(0), left + pair % 2 * 8 + pair_column(0), transposed(both));
    }
  }
};

// A 16-bit output goes box by box through stmatrix and the copy engine.
//
// All SMs end their tiles together, and a whole tile's stores then hold up the next tile's loads for some
// 2,500 cycles. With DEFER, the rounded tile waits in spare registers and leaves during the next one.
template <class Op>
struct BoxStores {
  static constexpr int ACROSS = Op::TILE_N / Op::BOX_N, COUNT = Op::SLABS * ACROSS;  // boxes of a tile
  static constexpr int WORDS = Op::BOX_N / 4;                                        // of a thread, in a box

  const Gemm& gemm;
  const TensorMap& map;
  const u32 rooms;  // BOXES of them in shared memory, used in turn
  u32 room = 0, sent = COUNT, top = 0, left = 0, end_row = 0;
  u32 held[COUNT][WORDS];

  __device__ __forceinline__ BoxStores(const Gemm& gemm, const TensorMap& map, u32 rooms)
      : gemm(gemm), map(map), rooms(rooms) {}

  __device__ __forceinline__ void send(int box) {
    const u32 row = top + box / ACROSS * 64, column = left + box % ACROSS * Op::BOX_N;
    if (row >= end_row || column >= gemm.n) return;
    // The copy engine stops only at the end of D, not at a product's.
    if ((Op::GROUPED || Op::BATCHED) && row + 16 > end_row) {
#pragma unroll
      for (int i = 0; i < WORDS; i++) output<Op>(gemm, 0, end_row).put_pair(row + pair_row(i), column + pair_column(i), held[box][i]);
      return;
    }
    const u32 lane = threadIdx.x % 32, at = rooms + room * (16 * 2 * Op::BOX_N);
    room = room + 1 == Op::BOXES ? 0 : room + 1;
    await_stores<Op::BOXES - 1>();  // a room is awaited only when it is needed again
    __syncwarp();
#pragma unroll
    for (int i = 0; i < WORDS / 4; i++)
      stmatrix(at + swizzled<2 * Op::BOX_N>(lane % 16, 2 * i + lane / 16), held[box] + 4 * i);
    publish_shared();
    __syncwarp();
    if (elect()) store_box(at, map, column, row);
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

  // Takes over a finished tile, after which its accumulators are free. The one before must have been sent.
  __device__ __forceinline__ void take(const Sums<Op>& d, const Unit& unit, u32 warp, bool is_owner) {
    top = unit.product.first_row + unit.row + first_x<Op>(warp), left = unit.column;
    end_row = unit.product.first_row + unit.product.rows, sent = is_owner ? 0 : COUNT;
#pragma unroll
    for (int box = 0; box < COUNT; box++) {
#pragma unroll
      for (int i = 0; i < WORDS; i++) held[box][i] = packed_pair<Op>(d[box / ACROSS], box % ACROSS * WORDS + i);
      if (!Op::DEFER && is_owner) send(box);
    }
  }
};

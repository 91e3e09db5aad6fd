// The Hopper GEMM's producers: one warp for A and one for B, which keep the ring full through the copy engine.
// The blocks of a cluster take neighbouring tiles, and each loads only its share of what they have in common.
#pragma once
#include "gemm_ring.cuh"

template <class Op, bool IS_B>
struct Producer {
  using C = Cluster<Op>;
  static constexpr bool ACROSS = IS_B ? Op::B_ACROSS : Op::A_ACROSS;
  static constexpr int TILE_K = 4 * Op::K, SHARERS = IS_B ? Op::CLUSTER_M : Op::CLUSTER_N;
  static constexpr int SHARE = (IS_B ? Op::TILE_N : Op::TILE_M) / SHARERS;  // rows

  const Gemm& gemm;
  const Schedule& schedule;
  const OperandMaps& maps;
  Ring<Op>& ring;

  // The copy engine takes six times as long over a row beyond the edge as over one within. So a share that
  // crosses the edge has a shorter box, and one beyond it has none. Nothing made from stale rows is stored.
  __device__ __forceinline__ u32 box_rows(const Unit& unit, u32 share) const {
    const int left = (IS_B ? gemm.n - unit.column : unit.product.rows - unit.row) - share * SHARE;
    const int edge_rows = schedule.edge_rows[IS_B];
    return left <= 0 ? 0 : left <= edge_rows ? edge_rows : SHARE;
  }

  __device__ __forceinline__ void load(const Unit& unit, u32 share, const TensorMap& map, u32 k_tile) const {
    constexpr u32 COLUMN = (1 << Op::CLUSTER_M) - 1, ROW = ((1 << C::SIZE) - 1) / COLUMN;
    const u32 sharers = (IS_B ? COLUMN << C::across() * Op::CLUSTER_M : ROW << C::down()) << C::first();
    const u32 to = (IS_B ? ring.b() : ring.a()) + 128 * SHARE * share;
    const u32 product = unit.product.index, row = (IS_B ? unit.column : unit.row) + SHARE * share;
    if constexpr (ACROSS) {  // such a box has 64 rows
#pragma unroll
      for (int done = 0; done < SHARE; done += 64)
        load_box<(SHARERS > 1), false>(to + 128 * done, map, row + done, TILE_K * (product * gemm.k_tiles + k_tile), ring.full(), sharers);
    } else {
      const u32 first_row = IS_B ? product * gemm.b_pitch : unit.product.first_row;
      load_box<(SHARERS > 1), IS_B && Op::STREAMS_B>(to, map, TILE_K * k_tile, first_row + row, ring.full(), sharers);
    }
  }

  __device__ __forceinline__ void load_scales(const Unit& unit, u32 k_tile) const {
    const Product& product = unit.product;
    const u64 a_at = u64(product.scale_row) * gemm.k_tiles + u64(k_tile) * round_to_4(product.rows) + unit.row;
    load_bytes(ring.a_scales(), gemm.a_scales + a_at, 4 * Op::TILE_M, ring.full());
    const u32 blocks = ceil_div(gemm.n, 128);
#pragma unroll
    for (int i = 0; i < Op::B_BLOCKS; i++) {
      const u64 block = product.index * blocks + min(unit.column / 128 + i, blocks - 1);
      load_bytes(ring.b_scales() + 16 * i, gemm.b_scales + block * round_to_4(gemm.k_tiles) + k_tile / 4 * 4, 16, ring.full());
    }
  }

  // B does not depend on the launch ahead, so its first steps go into the ring while that launch ends.
  __device__ __forceinline__ void run() {
    if (elect()) prefetch(maps.whole), prefetch(maps.edge);
    if constexpr (Op::GROUPED) await_previous_kernel();  // which may have shared out the rows
    u32 early_steps = IS_B ? schedule.prefetch : 0;
    bool is_first = true;
    for_each_unit<Op>(gemm, schedule, [&](const Unit& unit) {
      const u32 mine = IS_B ? C::down() : C::across(), my_rows = box_rows(unit, mine);
      u32 bytes = IS_B ? 0 : Ring<Op>::SCALE_BYTES;
#pragma unroll
      for (int share = 0; share < SHARERS; share++) bytes += 128 * box_rows(unit, share);
      if (is_first) cluster_wait();  // for the barriers, which were set up in the meantime
      is_first = false;
#pragma unroll 1
      for (u32 step = 0; step < unit.k_tiles; step++, ring.advance()) {
        ring.empty().wait(ring.parity ^ 1);
        if (early_steps-- == 0) await_previous_kernel();
        if (elect()) {
          ring.full().expect(bytes);
          if (my_rows) load(unit, mine, my_rows == SHARE ? maps.whole : maps.edge, unit.k_tile(step));
          if constexpr (!IS_B && Op::SCALING == BLOCK) load_scales(unit, unit.k_tile(step));
        }
      }
    });
  }
};

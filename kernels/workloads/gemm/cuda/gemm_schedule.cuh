// The Hopper GEMM's one schedule. The tiles of all products stand in one line, and clusters take them in
// turn. Each tile of the last wave may be split along K, so that the wave fills the card.
#pragma once
#include "gemm_common.cuh"
#include "hopper.cuh"

// Mirrored by SCHEDULE in workers/runners/gemm/launch.py.
struct Schedule {
  const u32* group_ends;  // in rows of A and D
  uint4* partial_sums;    // a tile for each unit that is a part
  u32* arrivals;          // a count for each warp of a split tile, zero between launches
  u32 units, whole_tiles, split;
  u32 edge_rows[2];  // of the shorter box of A, and of B
  u32 prefetch;      // steps of B that are fetched before the launch ahead has ended
  u32 band;          // see tile_at
  u32 turns_back;    // every other tile runs K backwards, and so begins with what the last wave left in the L2
  u64 split_reciprocal, band_reciprocals[3];
};

// A member of a batch, or a group.
struct Product {
  u32 index, first_row, rows;
  u32 scale_row;  // `first_row` if every product's rows were padded to 4
};

// What one block does at a time: a tile, or a part of its K.
struct Unit {
  Product product;
  u32 row, column;  // within the product
  u32 first_k_tile, k_tiles;
  u32 part, parts;
  u32 split_tile;  // its number among those that are split
  bool backwards, is_last;

  __device__ __forceinline__ u32 k_tile(u32 step) const {
    return first_k_tile + (backwards ? k_tiles - 1 - step : step);
  }
};

// The blocks that share their loads. With IN_CLUSTER, the hardware's cluster has one such set for each part of K.
template <class Op>
struct Cluster {
  static constexpr int SIZE = Op::CLUSTER_M * Op::CLUSTER_N;
  static __device__ __forceinline__ u32 rank() { return blockIdx.x % SIZE; }
  static __device__ __forceinline__ u32 first() { return Op::IN_CLUSTER ? cluster_rank() / SIZE * SIZE : 0; }
  static __device__ __forceinline__ u32 down() { return rank() % Op::CLUSTER_M; }
  static __device__ __forceinline__ u32 across() { return rank() / Op::CLUSTER_M; }
};

__device__ __forceinline__ u32 round_to_4(u32 value) { return (value + 3) & ~3u; }

template <class Op, class Work>
__device__ __forceinline__ void for_each_unit(const Gemm& gemm, const Schedule& schedule, Work work) {
  using C = Cluster<Op>;
  const u32 columns = ceil_div(gemm.n, Op::CLUSTER_N * Op::TILE_N);
  Product product = {0, 0, Op::GROUPED ? schedule.group_ends[0] : gemm.m, 0};
  auto rows = [&] { return ceil_div(product.rows, Op::CLUSTER_M * Op::TILE_M); };
  u32 first_tile = 0;  // of that product
  bool backwards = false;
#pragma unroll 1
  for (u32 index = blockIdx.x / C::SIZE; index < schedule.units; index += gridDim.x / C::SIZE) {
    Unit unit = {};
    unit.k_tiles = gemm.k_tiles, unit.parts = 1;
    u32 tile = index;
    if (index >= schedule.whole_tiles) {
      unit.parts = schedule.split;
      unit.split_tile = quotient(index - schedule.whole_tiles, schedule.split_reciprocal);
      unit.part = index - schedule.whole_tiles - unit.split_tile * unit.parts;
      const u32 least = quotient(gemm.k_tiles, schedule.split_reciprocal), longer = gemm.k_tiles - least * unit.parts;
      unit.first_k_tile = unit.part * least + min(unit.part, longer);
      unit.k_tiles = least + (unit.part < longer);
      tile = schedule.whole_tiles + unit.split_tile;
    }
    if constexpr (Op::BATCHED) {
      const u32 member = tile / (rows() * columns);
      product = {member, member * gemm.m, gemm.m, member * round_to_4(gemm.m)};
      first_tile = member * rows() * columns;
    } else if constexpr (Op::GROUPED) {
#pragma unroll 1
      while (tile - first_tile >= rows() * columns) {
        first_tile += rows() * columns;
        product.first_row += product.rows;
        product.scale_row += round_to_4(product.rows);
        product.rows = schedule.group_ends[++product.index] - product.first_row;
      }
    }
    // Clusters that follow one another have in common what their own blocks do not share.
    constexpr bool IS_ALONG = Op::CLUSTER_M > Op::CLUSTER_N;
    const u64* reciprocals = Op::GROUPED ? nullptr : schedule.band_reciprocals;  // groups differ in their rows
    const Tile at = IS_ALONG ? tile_at(tile - first_tile, columns, rows(), schedule.band, reciprocals).transposed()
                             : tile_at(tile - first_tile, rows(), columns, schedule.band, reciprocals);
    unit.product = product;
    unit.is_last = index + gridDim.x / C::SIZE >= schedule.units;
    unit.backwards = backwards, backwards = !backwards && schedule.turns_back;
    unit.row = (at.row * Op::CLUSTER_M + C::down()) * Op::TILE_M;
    unit.column = (at.column * Op::CLUSTER_N + C::across()) * Op::TILE_N;
    work(unit);
  }
}

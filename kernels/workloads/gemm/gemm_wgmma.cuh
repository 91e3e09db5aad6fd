// A GEMM for Hopper. Blocks are persistent: each walks its share of the tiles. In a block, one producer
// thread keeps a ring of stages full through the copy engine, and consumer warpgroups multiply them with
// wgmma and store their rows of the tile. The blocks of a cluster take neighbouring tiles, and each loads
// only its part of the operands that they share.
#pragma once
#include "gemm.cuh"
#include "gemm_epilogue.cuh"
#include "hopper.cuh"
#include "wgmma.cuh"

struct Maps {
  TensorMap a, b, d;
};

template <class Op>
struct HopperGemm {
  static constexpr int CLUSTER = Op::CLUSTER_M * Op::CLUSTER_N, TILE_K = 4 * Op::K;
  static constexpr int SLABS = Op::TILE_M / 64 / Op::CONSUMERS;  // of 64 rows, for each consumer
  using Sums = typename Op::Acc[SLABS][Op::D_REGISTERS];
  // Shared memory holds the stages, each consumer warp's boxes of output, and the barriers.
  static constexpr u32 A_BYTES = 128 * Op::TILE_M, STAGE_BYTES = A_BYTES + 128 * Op::TILE_N;
  static constexpr u32 BOX_BYTES = 16 * 2 * Op::BOX_N, BOXES_AT = Op::STAGES * STAGE_BYTES;
  static constexpr u32 BARRIERS_AT = BOXES_AT + 4 * Op::CONSUMERS * Op::BOXES * BOX_BYTES;

  const Maps& maps;
  const Gemm& gemm;
  const u32 shared;

  // A thread's place in the ring. The parity flips at each lap.
  struct Place {
    u32 stage = 0, parity = 0;
    __device__ __forceinline__ void advance() {
      if (++stage == Op::STAGES) stage = 0, parity ^= 1;
    }
  };

  __device__ __forceinline__ Barrier full(u32 stage) const { return {shared + BARRIERS_AT + 16 * stage}; }
  __device__ __forceinline__ Barrier empty(u32 stage) const { return {shared + BARRIERS_AT + 16 * stage + 8}; }
  static __device__ __forceinline__ u32 rank_down() { return blockIdx.x % Op::CLUSTER_M; }
  static __device__ __forceinline__ u32 rank_across() { return blockIdx.x % CLUSTER / Op::CLUSTER_M; }

  __device__ __forceinline__ u32 rows() const { return ceil_div(gemm.m, Op::CLUSTER_M * Op::TILE_M); }
  __device__ __forceinline__ u32 columns() const { return ceil_div(gemm.n, Op::CLUSTER_N * Op::TILE_N); }

  // The first row and column of this block's part of a cluster's tile.
  __device__ __forceinline__ Tile corner(u32 index) const {
    const Tile tile = tile_at<Op::BAND>(index, rows(), columns());
    return {(tile.row * Op::CLUSTER_M + rank_down()) * Op::TILE_M,
            (tile.column * Op::CLUSTER_N + rank_across()) * Op::TILE_N};
  }

  template <class Work>
  __device__ __forceinline__ void for_each_tile(Work work) const {
#pragma unroll 1
    for (u32 index = blockIdx.x / CLUSTER; index < rows() * columns(); index += gridDim.x / CLUSTER)
      work(corner(index));
  }

  // ---- The producer ----

  // Where this block's part of the loads begins within a tile.
  static __device__ __forceinline__ u32 a_row() { return rank_across() * (Op::TILE_M / Op::CLUSTER_N); }
  static __device__ __forceinline__ u32 b_row() { return rank_down() * (Op::TILE_N / Op::CLUSTER_M); }

  __device__ __forceinline__ void produce() const {
    const u32 same_row = (1 | 1 << Op::CLUSTER_M) << rank_down();
    const u32 same_column = ((1 << Op::CLUSTER_M) - 1) << rank_across() * Op::CLUSTER_M;
    Place place;
    // Every other tile runs K backwards, and so begins with what the last wave left in the L2.
    bool backwards = false;
    for_each_tile([&](Tile tile) {
#pragma unroll 1
      for (u32 k_tile = 0; k_tile < gemm.k_tiles; k_tile++, place.advance()) {
        const u32 k = TILE_K * (backwards ? gemm.k_tiles - 1 - k_tile : k_tile);
        const u32 a = shared + place.stage * STAGE_BYTES, b = a + A_BYTES;
        const Barrier filled = full(place.stage);
        empty(place.stage).wait(place.parity ^ 1);
        filled.expect(STAGE_BYTES);
        load_box<(Op::CLUSTER_N > 1)>(a + 128 * a_row(), maps.a, k, tile.row + a_row(), filled, same_row);
        load_box<(Op::CLUSTER_M > 1)>(b + 128 * b_row(), maps.b, k, tile.column + b_row(), filled, same_column);
      }
      backwards = !backwards;
    });
  }

  // ---- The consumers ----

  // Every block of the cluster writes into this one's stage, so each must learn that a warp has left it.
  __device__ __forceinline__ void release(u32 stage) const {
    if (threadIdx.x % 32 < CLUSTER) empty(stage).arrive_at(threadIdx.x % 32);
  }

  __device__ __forceinline__ void multiply(Sums& d, Place place, u32 consumer, bool accumulate) const {
    const u32 stage = shared + place.stage * STAGE_BYTES;
    const u64 a = descriptor(stage + consumer * SLABS * 64 * 128), b = descriptor(stage + A_BYTES);
    full(place.stage).wait(place.parity);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < 4; step++)
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++)
        Op::issue(d[slab], a + slab * (64 * 128 / 16) + 2 * step, b + 2 * step, 0, accumulate || step > 0);
    wgmma_commit();
  }

  // One stage's wgmmas stay in flight while the next stage's are issued, and while `meanwhile` runs.
  template <class Meanwhile>
  __device__ __forceinline__ void accumulate(Sums& d, Place& place, u32 consumer, Meanwhile meanwhile) const {
    u32 previous = 0;
#pragma unroll 1
    for (u32 k_tile = 0; k_tile < gemm.k_tiles; k_tile++, place.advance()) {
      multiply(d, place, consumer, k_tile > 0);
      wgmma_wait<1>();
      if (k_tile > 0) release(previous);
      previous = place.stage;
      meanwhile(k_tile);
    }
    wgmma_wait<0>();
    pin(d);
    release(previous);
  }

  // The tensor cores add fp8 products with about 14 bits. Here each stage's sum goes into a true f32.
  __device__ __forceinline__ void accumulate_promoted(Sums& d, Place& place, u32 consumer) const {
    Sums partial;
#pragma unroll
    for (int i = 0; i < SLABS * Op::D_REGISTERS; i++) d[i / Op::D_REGISTERS][i % Op::D_REGISTERS] = 0;
#pragma unroll 1
    for (u32 k_tile = 0; k_tile < gemm.k_tiles; k_tile++, place.advance()) {
      multiply(partial, place, consumer, false);
      wgmma_wait<0>();
      pin(partial);
      release(place.stage);
#pragma unroll
      for (int slab = 0; slab < SLABS; slab++)
#pragma unroll
        for (int i = 0; i < Op::D_REGISTERS; i++) d[slab][i] += partial[slab][i];
    }
  }

  __device__ __forceinline__ void consume(u32 warp) const {
    const u32 consumer = warp / 4;
    Epilogue<Op, SLABS> epilogue(gemm, maps.d, shared + BOXES_AT + warp * Op::BOXES * BOX_BYTES);
    Place place;
    Sums d;
    for_each_tile([&](Tile tile) {
      // The warps take turns, so that the last tile leaves as a trickle.
      auto trickle = [&](u32 k_tile) {
        if ((k_tile + warp) % 4 == 0) epilogue.send_next();
      };
      if constexpr (Op::PROMOTE) accumulate_promoted(d, place, consumer);
      else accumulate(d, place, consumer, trickle);
      epilogue.take(d, tile.row + consumer * SLABS * 64 + warp % 4 * 16, tile.column);
    });
    epilogue.finish();
  }

  __device__ __forceinline__ void run() const {
    // The shuffle tells the compiler that a warp's lanes agree, so descriptors stay in uniform registers.
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < Op::STAGES; stage++) {
        full(stage).init(1);
        empty(stage).init(4 * Op::CONSUMERS * CLUSTER);
      }
      publish_barriers();
    }
    if (threadIdx.x == 32) prefetch(maps.a), prefetch(maps.b), prefetch(maps.d);
    __syncthreads();
    cluster_sync();
    admit_next_kernel();
    await_previous_kernel();

    if (warp < 4) {
      if constexpr (Op::CONSUMER_REGISTERS > 0) give_up_registers<Op::PRODUCER_REGISTERS>();
      if (threadIdx.x == 32) stamp_first(gemm.stamps);
      if (threadIdx.x == 0) produce();
      cluster_sync();  // no block may end while another can still write to it
      if (threadIdx.x == 32) stamp_last(gemm.stamps);
    } else {
      if constexpr (Op::CONSUMER_REGISTERS > 0) take_registers<Op::CONSUMER_REGISTERS>();
      consume(warp - 4);
      cluster_sync();
    }
  }
};

template <class Op>
__device__ __forceinline__ void gemm_wgmma(const Gemm& gemm, const Maps& maps) {
  extern __shared__ __align__(1024) u8 memory[];
  HopperGemm<Op>{maps, gemm, shared_address(memory)}.run();
}

// A GEMM for Hopper. Blocks are persistent: each walks its share of the schedule. In a block, two producer
// warps keep a ring of stages full, and consumer warpgroups multiply them and store the tile.
#pragma once
#include "gemm_consumer.cuh"
#include "gemm_epilogue.cuh"
#include "gemm_split_k.cuh"
#include "gemm_producer.cuh"

// The warps of the first warpgroup.
enum Job { LOADS_B, LOADS_A, SETS_UP, STAMPS };

template <class Op>
__device__ __forceinline__ void produce(const Gemm& gemm, const Maps& maps, const Schedule& schedule, Ring<Op> ring, u32 job) {
  if (job == LOADS_B) Producer<Op, true>{gemm, schedule, maps.b, ring}.run();
  else if (job == LOADS_A) Producer<Op, false>{gemm, schedule, maps.a, ring}.run();
  else cluster_wait();
  if (job == STAMPS && elect()) {
    prefetch(maps.d);
    await_previous_kernel(), admit_next_kernel();
    if (gemm.stamps) stamp_first(gemm.stamps);
  }
  if constexpr (Op::IN_CLUSTER) cluster_arrive();  // the parts of K wait only for one another's consumers
  if (Cluster<Op>::SIZE > 1 && job == LOADS_B) ring.await_releases();
  if constexpr (Op::IN_CLUSTER) cluster_wait();
}

template <class Op>
__device__ __forceinline__ auto stores_for(const Gemm& gemm, const TensorMap& map, u32 rooms) {
  if constexpr (Op::BOXES > 0) return BoxStores<Op>(gemm, map, rooms);
  else return DirectStores<Op>(gemm, map, rooms);
}

// The consumers set the memory going on the block's first steps of B, while its producers are still setting up.
template <class Op>
__device__ __forceinline__ void prefetch_first_steps(const Gemm& gemm, Schedule schedule) {
  constexpr int STEPS = 4, SHARE = Producer<Op, true>::SHARE;
  schedule.units = min(schedule.units, blockIdx.x / Cluster<Op>::SIZE + 1);
  for_each_unit<Op>(gemm, schedule, [&](const Unit& unit) {
#pragma unroll 1
    for (u32 i = threadIdx.x - 128; i < SHARE * STEPS; i += 128 * Op::CONSUMERS) {
      const u32 row = unit.column + SHARE * Cluster<Op>::down() + i / STEPS, step = i % STEPS;
      if (row < gemm.n && step < unit.k_tiles) prefetch_line(gemm.b + row * gemm.row_bytes + 128 * unit.k_tile(step));
    }
  });
}

template <class Op>
__device__ __forceinline__ void consume(const Gemm& gemm, const Maps& maps, const Schedule& schedule, Ring<Op> ring, u32 warp) {
  Consumer<Op> consumer{ring, warp};
  auto stores = stores_for<Op>(gemm, maps.d, ring.boxes(warp));
  cluster_wait();
  await_previous_kernel();
  for_each_unit<Op>(gemm, schedule, [&](const Unit& unit) {
    if (consumer.is_beyond_edge(gemm, unit)) {
      consumer.let_pass(unit);
      if constexpr (Op::IN_CLUSTER) cluster_sync();
      return;
    }
    if constexpr (Op::BIAS) prefetch_bias(gemm, unit.column + min(8 * (threadIdx.x % 32), Op::TILE_N - 1));
    Sums<Op> d;
    // The warps take turns, so that the last tile leaves as a trickle.
    auto trickle = [&](u32 step) {
      if ((step + warp) % 4 == 0) stores.send_next();
    };
    if constexpr (Op::PROMOTE) consumer.accumulate_promoted(d, unit);
    else consumer.accumulate(d, unit, trickle);
    stores.send_rest();
    const Parts<Op> parts{d, unit, schedule, warp};
    if constexpr (Op::IN_CLUSTER) parts.add_up_in_cluster(ring);
    else if (unit.parts > 1) parts.add_up_in_l2();
    const bool is_owner = unit.parts == 1 || parts.is_owner();
    if constexpr (Op::SCALING == ROW)
      if (is_owner) scale_rows<Op>(d, gemm, unit, warp);  // under a test, the compiler scales in place
    if constexpr (Op::BIAS) add_bias<Op>(d, gemm, unit, warp);
    stores.take(d, unit, warp, is_owner);
  });
  stores.send_rest();
  await_stores<0>();  // shared memory must outlive the copy engine's reads
}

template <class Op>
__device__ __forceinline__ void gemm_wgmma(const Gemm& gemm, const Schedule& schedule, const Maps& maps) {
  extern __shared__ __align__(1024) u8 memory[];
  const Ring<Op> ring{shared_address(memory)};
  // The shuffle tells the compiler that a warp's lanes agree, so descriptors stay in uniform registers.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp == SETS_UP && elect()) ring.init();
  cluster_arrive();  // each warp waits before it first touches the ring

  if (warp < 4) {
    if constexpr (Op::CONSUMER_REGISTERS > 0) give_up_registers<Op::PRODUCER_REGISTERS>();
    produce<Op>(gemm, maps, schedule, ring, warp);
  } else {
    if constexpr (Op::STREAMS_B) prefetch_first_steps<Op>(gemm, schedule);
    if constexpr (Op::CONSUMER_REGISTERS > 0) take_registers<Op::CONSUMER_REGISTERS>();
    consume<Op>(gemm, maps, schedule, ring, warp - 4);
  }
  if (!gemm.stamps) return;
  __syncthreads();
  if (threadIdx.x == 32 * STAMPS) stamp_last(gemm.stamps);
}

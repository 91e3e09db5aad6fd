// Adding up a K that the Hopper GEMM has split. The parts of a tile share out its consumer warps. A warp's
// owner waits for the other parts' sums and adds them in a fixed order, so that results repeat bit for bit.
#pragma once
#include "gemm_consumer.cuh"

template <class Op>
struct Parts {
  static constexpr int ACROSS = Op::D_REGISTERS / 4, QUADS = Op::SLABS * ACROSS;  // of a thread's registers

  Sums<Op>& d;
  const Unit& unit;
  const Schedule& schedule;
  const u32 warp;

  __device__ __forceinline__ u32 lap() const { return quotient(warp, schedule.split_reciprocal); }
  __device__ __forceinline__ u32 owner() const { return warp - lap() * unit.parts; }
  __device__ __forceinline__ bool is_owner() const { return unit.part == owner(); }
  __device__ __forceinline__ u32 place_among_others() const { return unit.part - (unit.part > owner()); }

  __device__ __forceinline__ uint4 words(int quad) const {
    const typename Op::Acc* sums = d[quad / ACROSS] + quad % ACROSS * 4;
    return make_uint4(bits(sums[0]), bits(sums[1]), bits(sums[2]), bits(sums[3]));
  }

  // `sent` gives a quad of another part. Small tiles fetch several parts' at once, to wait only once.
  template <class Sent>
  __device__ __forceinline__ void add(Sent sent) const {
    constexpr int AT_ONCE = QUADS < 8 ? 8 / QUADS : 1;
    const u32 others = unit.parts - 1;
#pragma unroll 1
    for (u32 first = 0; first < others; first += AT_ONCE)
#pragma unroll
      for (int i = 0; i < AT_ONCE * QUADS; i++) {
        const u32 other = first + i / QUADS, quad = i % QUADS;
        const uint4 found = sent(min(other, others - 1), quad);
        const u32 words[] = {found.x, found.y, found.z, found.w};
#pragma unroll
        for (int at = 0; at < 4; at++) {
          typename Op::Acc& sum = d[quad / ACROSS][quad % ACROSS * 4 + at];
          const u32 word = i < QUADS || other < others ? words[at] : 0;
          if constexpr (Op::ACCUMULATOR == F16) asm("add.f16x2 %0, %0, %1;" : "+r"(sum) : "r"(word));
          else if constexpr (Op::ACCUMULATOR == F32) sum += __uint_as_float(word);
          else sum += word;
        }
      }
  }

  // The launch is cooperative, so all blocks are resident. They take their units in order, so the wait ends.
  __device__ __forceinline__ void add_up_in_l2() const {
    const u32 slot = (unit.split_tile * Cluster<Op>::SIZE + Cluster<Op>::rank()) * 4 * Op::CONSUMERS + warp;
    const u32 others = unit.parts - 1, lane = threadIdx.x % 32;
    u32* arrivals = schedule.arrivals + slot;
    auto room = [&](u32 other) { return schedule.partial_sums + (u64(slot) * others + other) * QUADS * 32 + lane; };
    if (!is_owner()) {
      uint4* to = room(place_among_others());
#pragma unroll
      for (int quad = 0; quad < QUADS; quad++) __stcg(to + 32 * quad, words(quad));
      __syncwarp();
      if (lane == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
      return;
    }
    for (u32 arrived = 0; arrived != others;)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(arrived) : "l"(arrivals) : "memory");
    __syncwarp();
    if (lane == 0) *arrivals = 0;
    add([&](u32 other, u32 quad) { return __ldcg(room(other) + 32 * quad); });
  }

  // Such a block has one unit, so the sums can go into the owner's ring once every consumer has left it.
  __device__ __forceinline__ void add_up_in_cluster(const Ring<Op>& ring) const {
    const u32 others = unit.parts - 1, lane = threadIdx.x % 32;
    const Barrier gathered = ring.gathered(warp);
    auto room = [&](u32 other) { return ring.start + 16 * ((lap() * others + other) * QUADS * 32 + lane); };
    if (is_owner() && lane == 0) gathered.expect(others * QUADS * 512);
    cluster_sync();
    if (!is_owner()) {
      const u32 rank = owner() * Cluster<Op>::SIZE + Cluster<Op>::rank();
      const u32 to = twin(room(place_among_others()), rank), barrier = twin(gathered.address, rank);
#pragma unroll
      for (int quad = 0; quad < QUADS; quad++) store_remote(to + 512 * quad, words(quad), barrier);
      return;
    }
    gathered.wait(0);
    add([&](u32 other, u32 quad) { return load_shared(room(other) + 512 * quad); });
  }
};

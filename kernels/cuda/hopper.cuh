// Hopper's means of moving data and of waiting: mbarriers, the copy engine (TMA) and clusters.
// Shared memory is named by its 32-bit address throughout.
#pragma once
#include "timed.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// The same place in a block of the cluster.
__device__ __forceinline__ u32 twin(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

struct Barrier {
  u32 address;

  __device__ __forceinline__ void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  // Returns once the phase of this parity is over. On a new barrier, parity 1 is over already.
  __device__ __forceinline__ void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra again; }"
        :: "r"(address), "r"(parity) : "memory");
  }

  // Arrives, and keeps the phase open until the copy engine has delivered this much.
  __device__ __forceinline__ void expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  __device__ __forceinline__ void arrive_at(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin(address, rank)) : "memory");
  }
};

__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

__device__ __forceinline__ u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// For barriers and lifetimes only: these do not wait for the block's stores to memory.
__device__ __forceinline__ void cluster_arrive() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
  __syncwarp();
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

__device__ __forceinline__ void cluster_sync() { cluster_arrive(), cluster_wait(); }

// Stores to a block of the cluster, and counts the bytes on a barrier there. Both addresses are twins.
__device__ __forceinline__ void store_remote(u32 to, uint4 words, u32 barrier) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];"
               :: "r"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w), "r"(barrier) : "memory");
}

__device__ __forceinline__ uint4 load_shared(u32 from) {
  uint4 words;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "r"(from) : "memory");
  return words;
}

__device__ __forceinline__ void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void prefetch_line(const u8* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }

// Copies a box to the same place in every block of `ranks`, a bit mask, and counts its bytes on their
// barriers. What lies outside the matrix arrives as zeros. What is read ONCE is the first to leave the L2.
template <bool MULTICAST, bool ONCE>
__device__ __forceinline__ void load_box(u32 to, const TensorMap& map, u32 column, u32 row, Barrier full, u32 ranks) {
  u64 policy = 0;
  if constexpr (ONCE) asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
#define LOAD(hints, operands)                                                                                       \
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes" hints                  \
               " [%0], [%1, {%2, %3}], [%4]" operands ";" :: "r"(to), "l"(&map), "r"(column), "r"(row),             \
               "r"(full.address), "h"((unsigned short)ranks), "l"(policy) : "memory")
  if constexpr (MULTICAST && ONCE) LOAD(".multicast::cluster.L2::cache_hint", ", %5, %6");
  else if constexpr (MULTICAST) LOAD(".multicast::cluster", ", %5");
  else if constexpr (ONCE) LOAD(".L2::cache_hint", ", %6");
  else LOAD("", "");
#undef LOAD
}

// Both addresses and the size are multiples of 16.
__device__ __forceinline__ void load_bytes(u32 to, const void* from, u32 bytes, Barrier full) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(to), "l"(from), "r"(bytes), "r"(full.address) : "memory");
}

// What lies outside the matrix is dropped.
__device__ __forceinline__ void store_box(u32 from, const TensorMap& map, u32 column, u32 row) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               :: "l"(&map), "r"(column), "r"(row), "r"(from) : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Returns once all but this thread's latest IN_FLIGHT stores have left shared memory.
template <int IN_FLIGHT>
__device__ __forceinline__ void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(IN_FLIGHT) : "memory");
}

__device__ __forceinline__ void stmatrix(u32 to, const u32* words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

// An 8×8 matrix of 16-bit values, of which each lane holds two neighbours in a row.
__device__ __forceinline__ u32 transposed(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Programmatic dependent launch: the next kernel in the stream may set itself up while this one ends,
// and may rely on none of this one's writes until its wait returns.
__device__ __forceinline__ void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
__device__ __forceinline__ void admit_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }

template <int REGISTERS>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// What surrounds a tcgen05.mma: tensor memory, the fences of the asynchronous unit, and waits that end.
// An address in tensor memory has the lane in its upper half and the column in its lower half.
// CLUSTER is 1, or 2 for a pair of blocks; all of a kernel's instructions must agree on it.
#pragma once
#include "timed.cuh"

// By one whole warp of each block. It leaves the address at `slot` in shared memory, and lets the SM's next block ask.
template <int CLUSTER>
__device__ __forceinline__ void allocate_columns(u32 slot, u32 columns) {
  asm volatile("tcgen05.alloc.cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;"
               "tcgen05.relinquish_alloc_permit.cta_group::%2.sync.aligned;"
               :: "r"(slot), "r"(columns), "n"(CLUSTER) : "memory");
}

template <int CLUSTER>
__device__ __forceinline__ void free_columns(u32 address, u32 columns) {
  asm volatile("tcgen05.dealloc.cta_group::%2.sync.aligned.b32 %0, %1;"
               :: "r"(address), "r"(columns), "n"(CLUSTER) : "memory");
}

// A warp moves four columns of its 32 lanes, each thread those of one lane.
__device__ __forceinline__ void store_columns(u32 address, const u32 (&words)[4]) {
  __syncwarp();
  asm volatile("tcgen05.st.sync.aligned.32x32b.x4.b32 [%0], {%1, %2, %3, %4}; tcgen05.wait::st.sync.aligned;"
               :: "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
}

__device__ __forceinline__ void load_columns(u32 (&words)[4], u32 address) {
  __syncwarp();
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x4.b32 {%0, %1, %2, %3}, [%4]; tcgen05.wait::ld.sync.aligned;"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address) : "memory");
}

// A barrier of the block or the pair, which also orders what its threads did to tensor memory. With
// PUBLISH, a pair's stores to shared memory are ordered too, at the cost of waiting for all its stores.
template <int CLUSTER, bool PUBLISH = false>
__device__ __forceinline__ void meet() {
  __syncwarp();
  asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
  if constexpr (CLUSTER == 1) __syncthreads();
  else if constexpr (PUBLISH) asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  else asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
  asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}

// Tells the thread that issues MMAs when they are over.
template <int CLUSTER>
struct Completion {
  // Only the MMAs in the unit's queue are waited for, which takes microseconds.
  static constexpr u64 PATIENCE_NS = 4000000000;
  u32 barrier, parity = 0;

  __device__ __forceinline__ void init() const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                 :: "r"(barrier) : "memory");
  }

  __device__ __forceinline__ bool is_over() const {
    u32 over;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(over) : "r"(barrier), "r"(parity) : "memory");
    return over;
  }

  // If they never end, the launch fails, so that it leaves neither a hung card nor a time.
  __device__ __forceinline__ void commit_and_wait() {
    asm volatile("tcgen05.commit.cta_group::%1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                 :: "r"(barrier), "n"(CLUSTER) : "memory");
    if (!is_over()) {
      const u64 deadline = now_ns() + PATIENCE_NS;
      while (!is_over())
        if (now_ns() > deadline) __trap();
    }
    parity ^= 1;
  }
};

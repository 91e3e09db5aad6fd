// What the kernels that time themselves share: their arguments, the common start and the stamps.
#pragma once

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

struct Stamp {
  u64 sm, first_cycle, last_cycle, first_ns, last_ns;
};

// Mirrored by ARGUMENTS in workers/timing/in_kernel.py.
struct Arguments {
  const u8* operands;
  const u8* initial;  // the accumulators' first values, which differ so that no two chains can be merged
  const u32* metadata;  // of a sparse A, one word a thread
  u8* out;
  Stamp* stamps;  // one a block
  u64* starts;    // one an SM, zeroed
  u32 trips;
  u32 lead_cycles;
  u32 first_slot;  // of streamed operands
  u32 slot_mask;
  u32 zero;  // the compiler cannot know it, so it cannot hoist or merge what this is added to
};

__device__ __forceinline__ u32 sm_id() {
  u32 id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

__device__ __forceinline__ u64 now_ns() {
  u64 ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns)::"memory");
  return ns;
}

__device__ __forceinline__ u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

// True in one lane of a whole warp, always the same. Under any other test, the compiler wraps each of the
// copy engine's instructions, and each tcgen05.mma, in a loop over the lanes. From sm_90 on.
__device__ __forceinline__ bool elect() {
  u32 is_elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(is_elected));
  return is_elected;
}

// The first stamp goes to memory at once, to hold no registers during the loop.
__device__ __forceinline__ void stamp_first(Stamp* stamps) {
  const u64 ns = now_ns(), cycle = clock64();
  stamps[blockIdx.x].first_ns = ns;
  stamps[blockIdx.x].first_cycle = cycle;
}

__device__ __forceinline__ void stamp_last(Stamp* stamps) {
  const u64 ns = now_ns(), cycle = clock64();
  stamps[blockIdx.x].last_ns = ns;
  stamps[blockIdx.x].last_cycle = cycle;
  stamps[blockIdx.x].sm = sm_id();
}

// Blocks reach an SM a microsecond or so apart, and that skew would be counted as idle tensor cores. The
// first to arrive names a cycle at which all of them start. Nobody waits for a block, so none can hang.
__device__ __forceinline__ void start_together(const Arguments& args) {
  if (threadIdx.x == 0) {
    if (args.lead_cycles) {
      u64 proposed = clock64() + args.lead_cycles;
      u64 agreed = atomicCAS(args.starts + sm_id(), 0, proposed);
      while (clock64() < (agreed ? agreed : proposed)) {
      }
    }
    stamp_first(args.stamps);
  }
  __syncthreads();
}

__device__ __forceinline__ void stop(const Arguments& args) {
  __syncthreads();
  if (threadIdx.x == 0) stamp_last(args.stamps);
}

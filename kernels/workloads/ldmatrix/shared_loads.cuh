// ILP chains of loads from shared memory, in which each load's first word is the next one's address.
// No arithmetic stands between two loads, so at ILP 1 a step is the latency.
#pragma once
#include "ldmatrix.cuh"
#include "timed.cuh"

// Volatile, or ptxas would narrow a vector of which only the first word is used.
template <int WORDS>
__device__ __forceinline__ void load_words(u32* words, u32 address) {
  if constexpr (WORDS == 1)
    asm volatile("ld.volatile.shared.u32 %0, [%1];" : "=r"(words[0]) : "r"(address));
  else if constexpr (WORDS == 2)
    asm volatile("ld.volatile.shared.v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(address));
  else
    asm volatile("ld.volatile.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address));
}

template <class Op>
__device__ __forceinline__ void shared_loads(const Arguments& args) {
  __shared__ __align__(128) uint4 table[Op::TABLE_BYTES / 16];
#pragma unroll 1
  for (int i = threadIdx.x; i < Op::TABLE_BYTES / 16; i += blockDim.x) table[i] = ((const uint4*)args.operands)[i];
  const u32 base = shared_address(table), lane = threadIdx.x % 32;
  u32 words[Op::ILP][Op::WORDS];
#pragma unroll
  for (int chain = 0; chain < Op::ILP; chain++) words[chain][0] = ((const u32*)args.initial)[32 * chain + lane];

  start_together(args);
  u32 trips = args.trips;
#pragma unroll 1
  do {
#pragma unroll
    for (int i = 0; i < Op::UNROLL * Op::ILP; i++) {
      u32* chain = words[i % Op::ILP];
      if constexpr (Op::MATRIX) ldmatrix<Op::WORDS, bool(Op::TRANSPOSE)>(chain, base + chain[0]);
      else load_words<Op::WORDS>(chain, base + chain[0]);
    }
  } while (--trips);
  stop(args);

  u32* out = (u32*)args.out + (u64(blockIdx.x) * blockDim.x + threadIdx.x) / 32 * (Op::ILP * Op::WORDS * 32);
#pragma unroll
  for (int i = 0; i < Op::ILP * Op::WORDS; i++) out[32 * i + lane] = words[i / Op::WORDS][i % Op::WORDS];
}

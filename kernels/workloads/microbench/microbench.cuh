// ILP chains of D += A x B in a timed loop. `Op` is generated from a row of the instruction table
// (kernels/instructions/), whose family also lays the operands out.
#pragma once
#include "ldmatrix.cuh"
#include "timed.cuh"
#include "wgmma.cuh"

enum Source { REGISTERS, SHARED, GLOBAL, TENSOR_MEMORY };

// A fragment in global memory is cut into vectors of up to four words, each stored lane by lane.
template <int WORDS>
__device__ __forceinline__ void load_vectors(u32* words, const u8* fragment, int lane) {
  if constexpr (WORDS == 1) {
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(words[0]) : "l"(fragment + 4 * lane));
  } else if constexpr (WORDS == 2) {
    asm volatile("ld.global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1]) : "l"(fragment + 8 * lane));
  } else {
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(fragment + 16 * lane));
    if constexpr (WORDS > 4) load_vectors<WORDS - 4>(words + 4, fragment + 512, lane);
  }
}

// Accumulators in memory: register by register, lane by lane.
template <class Op>
struct LaneOrder {
  using Acc = typename Op::Acc;

  static __device__ __forceinline__ void load_accumulator(Acc (&d)[Op::D_REGISTERS], const u8* from) {
#pragma unroll
    for (int i = 0; i < Op::D_REGISTERS; i++) d[i] = ((const Acc*)from)[i * Op::LANES + threadIdx.x % Op::LANES];
  }

  static __device__ __forceinline__ void store_accumulator(const Acc (&d)[Op::D_REGISTERS], u8* to) {
#pragma unroll
    for (int i = 0; i < Op::D_REGISTERS; i++) ((Acc*)to)[i * Op::LANES + threadIdx.x % Op::LANES] = d[i];
  }
};

struct ScaleWords {
  u32 metadata, a_scales, b_scales;
};

// What a lane gives an mma beside its fragments. Any scales stay in registers, wherever A and B come from.
template <class Op>
struct Metadata {
  static __device__ __forceinline__ auto load_metadata(const u32* words) {
    words += threadIdx.x % 32;
    if constexpr (Op::SCALED) return ScaleWords{words[0], words[128], words[160]};
    else return words[0];
  }
};

// Operands of mma. In shared memory each word of a fragment is one matrix of ldmatrix, and a fragment's
// matrices stand side by side in rows of PITCH bytes, as they would in a GEMM's tile.
template <class Op>
struct MmaOperands : LaneOrder<Op>, Metadata<Op> {
  static constexpr int A_WORDS = Op::A_BYTES / 128, B_WORDS = Op::B_BYTES / 128;
  static constexpr int A_ROWS = A_WORDS > 8 ? 16 : 8, SHARED_ROWS = A_ROWS + 8;
  typename Op::Word a[Op::A_REGISTERS], b[Op::B_REGISTERS];

  __device__ __forceinline__ void load_global(const u8* operands) {
    load_vectors<A_WORDS>((u32*)a, operands, threadIdx.x % 32);
    load_vectors<B_WORDS>((u32*)b, operands + Op::A_BYTES, threadIdx.x % 32);
  }

  static __device__ __forceinline__ u32 matrix_offset(int i) { return i / 8 * 8 * Op::PITCH + i % 8 * 16; }

  __device__ __forceinline__ void fill_shared(u8* tile, const u8* operands) {
    load_global(operands);
    if (threadIdx.x >= 32) return;
    u8* word = tile + threadIdx.x / 4 * Op::PITCH + threadIdx.x % 4 * 4;
#pragma unroll
    for (int i = 0; i < A_WORDS; i++) *(u32*)(word + matrix_offset(i)) = ((u32*)a)[i];
#pragma unroll
    for (int i = 0; i < B_WORDS; i++) *(u32*)(word + A_ROWS * Op::PITCH + matrix_offset(i)) = ((u32*)b)[i];
  }

  static __device__ __forceinline__ u32 lane_offset() {
    return threadIdx.x % 8 * Op::PITCH + threadIdx.x % 32 / 8 * 16;
  }

  template <int WORDS>
  static __device__ __forceinline__ void load_matrices(u32* words, u32 address) {
#pragma unroll
    for (int i = 0; i < WORDS; i += 4) ldmatrix<(WORDS < 4 ? WORDS : 4)>(words + i, address + matrix_offset(i));
  }

  __device__ __forceinline__ void load_shared(u32 address) {
    load_matrices<A_WORDS>((u32*)a, address);
    load_matrices<B_WORDS>((u32*)b, address + A_ROWS * Op::PITCH);
  }
};

// The same product by FMAs, for which a lane holds two whole rows of A and two of B.
template <class Op>
struct CudaCores : Op {
  using Acc = typename Op::Acc;

  static __device__ __forceinline__ void issue(Acc* d, const void* a, const void* b, u32) {
#pragma unroll
    for (int i = 0; i < 4 * Op::K; i++)
      d[i % 4] = fma(((const Acc*)a)[i % 4 / 2 * Op::K + i / 4], ((const Acc*)b)[i % 2 * Op::K + i / 4], d[i % 4]);
  }
};

// Operands of wmma, whose fragments are opaque: the M rows of A, then the N columns of B.
// `Op` itself loads and stores the accumulators.
template <class Op>
struct WmmaOperands : Op, Metadata<Op> {
  static constexpr int SHARED_ROWS = Op::M + Op::N, ROW_BYTES = Op::A_BYTES / Op::M;
  typename Op::Word a[Op::A_REGISTERS], b[Op::B_REGISTERS];

  __device__ __forceinline__ void load_global(const u8* operands) {
    Op::load_a_global(a, operands);
    Op::load_b_global(b, operands + Op::A_BYTES);
  }

  __device__ __forceinline__ void fill_shared(u8* tile, const u8* operands) {
#pragma unroll 1
    for (int byte = 16 * threadIdx.x; byte < SHARED_ROWS * ROW_BYTES; byte += 16 * blockDim.x)
      *(uint4*)(tile + byte / ROW_BYTES * Op::PITCH + byte % ROW_BYTES) = *(const uint4*)(operands + byte);
  }

  static __device__ __forceinline__ u32 lane_offset() { return 0; }

  __device__ __forceinline__ void load_shared(u32 address) {
    Op::load_a_shared(a, address);
    Op::load_b_shared(b, address + Op::M * Op::PITCH);
  }
};

template <class Op>
__device__ __forceinline__ u64 issuer() {
  return (u64(blockIdx.x) * blockDim.x + threadIdx.x) / Op::LANES;
}

template <class Op, template <class> class Operands>
__device__ __forceinline__ void warp_microbench(const Arguments& args) {
  typename Op::Acc d[Op::ILP][Op::D_REGISTERS];
#pragma unroll
  for (int chain = 0; chain < Op::ILP; chain++)
    Operands<Op>::load_accumulator(d[chain], args.initial + chain * Op::D_BYTES);
  const auto metadata = Operands<Op>::load_metadata(args.metadata);

  // Loads run ahead, as in a good GEMM: by one step from shared memory, and a whole trip's at once from global.
  Operands<Op> held[Op::SOURCE == GLOBAL ? Op::UNROLL : 1];
  u32 address = 0;
  if constexpr (Op::SOURCE == REGISTERS) held[0].load_global(args.operands);
  if constexpr (Op::SOURCE == SHARED) {
    __shared__ __align__(128) u8 tile[Operands<Op>::SHARED_ROWS * Op::PITCH];
    held[0].fill_shared(tile, args.operands);
    address = shared_address(tile) + Operands<Op>::lane_offset();
    __syncthreads();
    held[0].load_shared(address);
  }
  // Each warp streams its own copies of the operands, so that no warp brings another's into the L2.
  constexpr u64 COPY_BYTES = Op::A_BYTES + Op::B_BYTES, TRIP_BYTES = Op::UNROLL * COPY_BYTES;
  const u8* stream = args.operands + issuer<Op>() * TRIP_BYTES;
  const u64 slot_bytes = gridDim.x * (blockDim.x / 32) * TRIP_BYTES;

  start_together(args);
#pragma unroll 1
  for (u32 trip = 0; trip < args.trips; trip++) {
    if constexpr (Op::SOURCE == GLOBAL) {
      const u8* copies = stream + ((args.first_slot + trip) & args.slot_mask) * slot_bytes;
#pragma unroll
      for (int step = 0; step < Op::UNROLL; step++) held[step].load_global(copies + step * COPY_BYTES);
    }
#pragma unroll
    for (int step = 0; step < Op::UNROLL; step++) {
      Operands<Op>& operands = held[Op::SOURCE == GLOBAL ? step : 0];
      Operands<Op> next;
      if constexpr (Op::SOURCE == SHARED) next.load_shared(address += args.zero);
#pragma unroll
      for (int chain = 0; chain < Op::ILP; chain++) {
        // Where ptxas emulates the instruction, it would otherwise compute A x B once.
        if constexpr (Op::LOWERED) {
#pragma unroll
          for (int i = 0; i < Op::B_REGISTERS; i++) operands.b[i] += args.zero;
        }
        Op::issue(d[chain], operands.a, operands.b, metadata);
      }
      if constexpr (Op::SOURCE == SHARED) operands = next;
      if constexpr (Op::SPACED) __syncwarp(), __syncwarp(), __syncwarp();  // see _needs_spacing in chains.py
    }
  }
  stop(args);

#pragma unroll
  for (int chain = 0; chain < Op::ILP; chain++)
    Operands<Op>::store_accumulator(d[chain], args.out + (issuer<Op>() * Op::ILP + chain) * Op::D_BYTES);
}

// The operands are B's swizzled tile, then A's tile or its fragments.
template <class Op>
__device__ __forceinline__ void warpgroup_microbench(const Arguments& args) {
  constexpr int B_TILE_BYTES = 128 * Op::N, TILE_BYTES = B_TILE_BYTES + (Op::SOURCE == SHARED ? 128 * Op::M : 0);
  __shared__ __align__(1024) uint4 tiles[TILE_BYTES / 16];
#pragma unroll 1
  for (int i = threadIdx.x; i < TILE_BYTES / 16; i += blockDim.x) tiles[i] = ((const uint4*)args.operands)[i];
  publish_shared();

  const u32 metadata = args.metadata[threadIdx.x % 128];
  u32 a[4];
  if constexpr (Op::SOURCE == REGISTERS) {
    load_vectors<4>(a, args.operands + B_TILE_BYTES, threadIdx.x % 128);
    pin(a);
  }
  u64 b_tile = descriptor(shared_address(tiles)), a_tile = descriptor(shared_address(tiles) + B_TILE_BYTES);
  typename Op::Acc d[Op::ILP][Op::D_REGISTERS];
#pragma unroll
  for (int chain = 0; chain < Op::ILP; chain++)
    LaneOrder<Op>::load_accumulator(d[chain], args.initial + chain * Op::D_BYTES);
  pin(d);

  start_together(args);
  u32 trips = args.trips;
#pragma unroll 1
  do {
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < Op::UNROLL * Op::ILP; i++) {
      if constexpr (Op::SOURCE == REGISTERS) Op::issue(d[i % Op::ILP], a, b_tile, metadata, true);
      else Op::issue(d[i % Op::ILP], a_tile, b_tile, metadata, true);
    }
    wgmma_commit();
  } while (--trips);
  wgmma_wait<0>();
  pin(d);
  stop(args);

#pragma unroll
  for (int chain = 0; chain < Op::ILP; chain++)
    LaneOrder<Op>::store_accumulator(d[chain], args.out + (issuer<Op>() * Op::ILP + chain) * Op::D_BYTES);
}

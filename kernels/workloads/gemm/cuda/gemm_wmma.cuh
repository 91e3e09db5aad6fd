// The textbook GEMM: each warp makes one 16 x 16 tile of D, straight from global memory.
#pragma once
#include "gemm_common.cuh"

template <class Op>
__device__ __forceinline__ void gemm_wmma(const Gemm& gemm) {
  constexpr int WARPS_ACROSS = Op::TILE_N / 16, WARPS = Op::TILE_M / 16 * WARPS_ACROSS;
  // The fragment's layout is opaque, so the output type is reached through shared memory.
  __shared__ __align__(32) typename Op::Acc staged[WARPS][32 * Op::D_REGISTERS];
  if (threadIdx.x == 0) stamp_first(gemm.stamps);

  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, across = ceil_div(gemm.n, Op::TILE_N);
  const u32 top = blockIdx.x / across * Op::TILE_M + warp / WARPS_ACROSS * 16;
  const u32 left = blockIdx.x % across * Op::TILE_N + warp % WARPS_ACROSS * 16;
  if (top < gemm.m && left < gemm.n) {
    typename Op::Acc d[Op::D_REGISTERS] = {};
    const u8 *a_rows = gemm.a + top * gemm.row_bytes, *b_rows = gemm.b + left * gemm.row_bytes;
    const u32 stride = gemm.row_bytes / (Op::TILE_K_BYTES / Op::K);
#pragma unroll 1
    for (u64 k = 0; k < gemm.k_tiles; k++) {
      typename Op::Word a[Op::A_REGISTERS], b[Op::B_REGISTERS];
      Op::load_a_global(a, a_rows + k * Op::TILE_K_BYTES, stride);
      Op::load_b_global(b, b_rows + k * Op::TILE_K_BYTES, stride);
      Op::issue(d, a, b, 0);
    }
    Op::store_accumulator(d, staged[warp]);
    __syncwarp();
#pragma unroll
    for (u32 pair = lane; pair < 128; pair += 32)
      output<Op>(gemm, 0, gemm.m).put_pair(top + pair / 8, left + pair % 8 * 2, output_pair<Op>(staged[warp], pair));
  }
  __syncthreads();
  if (threadIdx.x == 0) stamp_last(gemm.stamps);
}

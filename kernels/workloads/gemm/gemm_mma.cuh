// A GEMM for sm_80 and later: cp.async fills a ring of swizzled stages, ldmatrix fetches the next
// fragments while mma works on the present ones, and each warp makes a rectangle of the block's tile.
#pragma once
#include "gemm.cuh"
#include "ldmatrix.cuh"

// Copies ROWS rows of one operand into a stage. Rows past the matrix repeat its last one, since what
// they produce is never stored.
template <class Op, int ROWS>
struct TileCopy {
  static constexpr int CHUNKS = Op::TILE_K_BYTES / 16, ROWS_AT_ONCE = Op::THREADS / CHUNKS;
  static constexpr int PASSES = (ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
  const u8* first;
  u32 last_row, row_bytes;

  __device__ __forceinline__ TileCopy(const u8* matrix, u32 top, u32 rows, u64 row_bytes)
      : first(matrix + top * row_bytes + threadIdx.x % CHUNKS * 16), last_row(rows - 1 - top), row_bytes(row_bytes) {}

  __device__ __forceinline__ void next(u32 stage) {
    const u32 to = stage + swizzled<Op::TILE_K_BYTES>(threadIdx.x / CHUNKS, threadIdx.x % CHUNKS);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const u32 row = threadIdx.x / CHUNKS + pass * ROWS_AT_ONCE;
      if (ROWS % ROWS_AT_ONCE == 0 || row < ROWS)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;"
                     :: "r"(to + pass * ROWS_AT_ONCE * Op::TILE_K_BYTES),
                        "l"(first + u64(min(row, last_row)) * row_bytes) : "memory");
    }
    first += Op::TILE_K_BYTES;
  }
};

template <class Op>
__device__ __forceinline__ void gemm_mma(const Gemm& gemm) {
  constexpr int ROW_BYTES = Op::TILE_K_BYTES, STEPS = ROW_BYTES / 32;
  constexpr int A_BYTES = Op::TILE_M * ROW_BYTES, STAGE_BYTES = A_BYTES + Op::TILE_N * ROW_BYTES;
  constexpr int DOWN = Op::WARP_M / 16, ACROSS = Op::WARP_N / 8;
  extern __shared__ __align__(128) u8 stages[];
  if (threadIdx.x == 0) stamp_first(gemm.stamps);

  const Tile tile = tile_at<8>(blockIdx.x, ceil_div(gemm.m, Op::TILE_M), ceil_div(gemm.n, Op::TILE_N));
  const u32 top = tile.row * Op::TILE_M, left = tile.column * Op::TILE_N;
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 warp_top = warp / (Op::TILE_N / Op::WARP_N) * Op::WARP_M;
  const u32 warp_left = warp % (Op::TILE_N / Op::WARP_N) * Op::WARP_N;
  const u32 ring = shared_address(stages);
  auto advance = [&](u32& stage) { stage = stage == ring + (Op::STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES; };

  TileCopy<Op, Op::TILE_M> a_copy(gemm.a, top, gemm.m, gemm.row_bytes);
  TileCopy<Op, Op::TILE_N> b_copy(gemm.b, left, gemm.n, gemm.row_bytes);
  u32 writing = ring, reading = ring;
  // Past the last tile an empty group is committed, so that the count of groups in flight stays true.
  auto request = [&](u32 k_tile) {
    if (k_tile < gemm.k_tiles) {
      a_copy.next(writing);
      b_copy.next(writing + A_BYTES);
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
    advance(writing);
  };
  auto await_stage = [] {
    asm volatile("cp.async.wait_group %0;" ::"n"(Op::STAGES - 2) : "memory");
    __syncthreads();
  };

  // One ldmatrix brings a 16-row fragment of A, or two 8-column fragments of B.
  u32 a[2][DOWN][4], b[2][ACROSS / 2][4];
  auto fetch = [&](int step) {
    const u32 a_at = reading + swizzled<ROW_BYTES>(warp_top + lane % 16, 2 * step + lane / 16);
    const u32 b_at = reading + A_BYTES + swizzled<ROW_BYTES>(warp_left + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
#pragma unroll
    for (int i = 0; i < DOWN; i++) ldmatrix<4>(a[step % 2][i], a_at + 16 * i * ROW_BYTES);
#pragma unroll
    for (int j = 0; j < ACROSS / 2; j++) ldmatrix<4>(b[step % 2][j], b_at + 16 * j * ROW_BYTES);
  };

#pragma unroll
  for (int k_tile = 0; k_tile < Op::STAGES - 1; k_tile++) request(k_tile);
  await_stage();
  fetch(0);

  typename Op::Acc d[DOWN][ACROSS][Op::D_REGISTERS] = {};
#pragma unroll 1
  for (u32 k_tile = 0; k_tile < gemm.k_tiles; k_tile++) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      if (step == STEPS - 1) {
        await_stage();
        advance(reading);
      }
      fetch((step + 1) % STEPS);
      if (step == 0) request(k_tile + Op::STAGES - 1);
#pragma unroll
      for (int i = 0; i < DOWN; i++)
#pragma unroll
        for (int j = 0; j < ACROSS; j++) Op::issue(d[i][j], a[step % 2][i], b[step % 2][j / 2] + j % 2 * 2, 0);
    }
  }

#pragma unroll
  for (int i = 0; i < DOWN; i++)
#pragma unroll
    for (int j = 0; j < ACROSS; j++)
      store_fragment<Op>(gemm, top + warp_top + 16 * i, left + warp_left + 8 * j, d[i][j]);
  __syncthreads();
  if (threadIdx.x == 0) stamp_last(gemm.stamps);
}

// A GEMM for sm_80 and later: cp.async fills a ring of swizzled stages, ldmatrix fetches the next
// fragments while mma works on the present ones, and each warp makes a rectangle of the block's tile.
#pragma once
#include "gemm_common.cuh"
#include "ldmatrix.cuh"

__device__ __forceinline__ void copy_chunk(u32 to, const u8* from) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// ROWS rows of one operand in a stage. Rows past the matrix repeat its last ones, since what they produce
// is never stored.
template <class Op, int ROWS, bool ACROSS>
struct OperandTile {
  static constexpr int CHUNKS = Op::TILE_K_BYTES / 16, ROWS_AT_ONCE = Op::THREADS / CHUNKS;
  static constexpr int PASSES = (ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
  const u8* first;
  u32 last_row, row_bytes;

  __device__ __forceinline__ OperandTile(const u8* matrix, u32 top, u32 rows, u64 row_bytes, u32)
      : first(matrix + top * row_bytes + threadIdx.x % CHUNKS * 16), last_row(rows - 1 - top), row_bytes(row_bytes) {}

  __device__ __forceinline__ void copy_next(u32 stage) {
    const u32 to = stage + swizzled<Op::TILE_K_BYTES>(threadIdx.x / CHUNKS, threadIdx.x % CHUNKS);
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const u32 row = threadIdx.x / CHUNKS + pass * ROWS_AT_ONCE;
      if (ROWS % ROWS_AT_ONCE == 0 || row < ROWS)
        copy_chunk(to + pass * ROWS_AT_ONCE * Op::TILE_K_BYTES, first + u64(min(row, last_row)) * row_bytes);
    }
    first += Op::TILE_K_BYTES;
  }

  // A lane names a row and a 16-byte chunk of K in the i-th 16 rows.
  static __device__ __forceinline__ void fetch(u32* words, u32 stage, u32 row, u32 chunk, int i) {
    ldmatrix<4>(words, stage + swizzled<Op::TILE_K_BYTES>(row, chunk) + 16 * i * Op::TILE_K_BYTES);
  }
};

// For 16-bit operands whose rows are contiguous. A chunk is 8 rows at one K, and ldmatrix transposes.
template <class Op, int ROWS>
struct OperandTile<Op, ROWS, true> {
  static constexpr int DEPTH = Op::TILE_K_BYTES / 2, CHUNKS = ROWS / 8;
  static constexpr int STRIP = ROWS % 64 == 0 ? 8 : ROWS % 32 == 0 ? 4 : 2;  // chunks that are swizzled together
  const u8* first;
  u32 last_chunk;
  u64 k_bytes;

  __device__ __forceinline__ OperandTile(const u8* matrix, u32 top, u32 rows, u64, u32 pitch)
      : first(matrix + 2ull * top), last_chunk((rows - 1 - top) / 8), k_bytes(2ull * pitch) {}

  static __device__ __forceinline__ u32 place(u32 k, u32 chunk) {
    return chunk / STRIP * (DEPTH * 16 * STRIP) + swizzled<16 * STRIP>(k, chunk % STRIP);
  }

  __device__ __forceinline__ void copy_next(u32 stage) {
#pragma unroll
    for (int done = 0; done < DEPTH * CHUNKS; done += Op::THREADS) {
      const u32 k = (done + threadIdx.x) / CHUNKS, chunk = (done + threadIdx.x) % CHUNKS;
      if (DEPTH * CHUNKS % Op::THREADS == 0 || k < DEPTH)
        copy_chunk(stage + place(k, chunk), first + k * k_bytes + 16 * min(chunk, last_chunk));
    }
    first += DEPTH * k_bytes;
  }

  static __device__ __forceinline__ void fetch(u32* words, u32 stage, u32 row, u32 chunk, int i) {
    ldmatrix<4, true>(words, stage + place(8 * chunk + row % 8, row / 8 + 2 * i));
  }
};

template <class Op>
__device__ __forceinline__ void gemm_mma(const Gemm& gemm) {
  constexpr int ROW_BYTES = Op::TILE_K_BYTES, STEPS = ROW_BYTES / 32;
  constexpr int A_BYTES = Op::TILE_M * ROW_BYTES, STAGE_BYTES = A_BYTES + Op::TILE_N * ROW_BYTES;
  constexpr int DOWN = Op::WARP_M / 16, ACROSS = Op::WARP_N / 8;
  extern __shared__ __align__(128) u8 stages[];
  if (threadIdx.x == 0) stamp_first(gemm.stamps);

  const u32 rows = ceil_div(gemm.m, Op::TILE_M), columns = ceil_div(gemm.n, Op::TILE_N);
  const u32 member = Op::BATCHED ? blockIdx.x / (rows * columns) : 0;
  const Tile tile = tile_at(blockIdx.x - member * rows * columns, rows, columns, 8);
  const u32 top = tile.row * Op::TILE_M, left = tile.column * Op::TILE_N;
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const u32 warp_top = warp / (Op::TILE_N / Op::WARP_N) * Op::WARP_M;
  const u32 warp_left = warp % (Op::TILE_N / Op::WARP_N) * Op::WARP_N;
  const u32 ring = shared_address(stages);
  auto advance = [&](u32& stage) { stage = stage == ring + (Op::STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES; };

  const u64 ahead = member * gemm.row_bytes;
  OperandTile<Op, Op::TILE_M, Op::A_ACROSS> a_tile(gemm.a + ahead * gemm.a_pitch, top, gemm.m, gemm.row_bytes, gemm.a_pitch);
  OperandTile<Op, Op::TILE_N, Op::B_ACROSS> b_tile(gemm.b + ahead * gemm.b_pitch, left, gemm.n, gemm.row_bytes, gemm.b_pitch);
  u32 writing = ring, reading = ring;
  // Past the last tile an empty group is committed, so that the count of groups in flight stays true.
  auto request = [&](u32 k_tile) {
    if (k_tile < gemm.k_tiles) {
      a_tile.copy_next(writing);
      b_tile.copy_next(writing + A_BYTES);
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
    const u32 a_row = warp_top + lane % 16, b_row = warp_left + lane / 16 * 8 + lane % 8;
#pragma unroll
    for (int i = 0; i < DOWN; i++) a_tile.fetch(a[step % 2][i], reading, a_row, 2 * step + lane / 16, i);
#pragma unroll
    for (int j = 0; j < ACROSS / 2; j++) b_tile.fetch(b[step % 2][j], reading + A_BYTES, b_row, 2 * step + lane / 8 % 2, j);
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

  const Output out = output<Op>(gemm, member * gemm.m, gemm.m);
#pragma unroll
  for (int i = 0; i < DOWN; i++)
#pragma unroll
    for (int j = 0; j < ACROSS; j++)
      store_fragment<Op>(out, top + warp_top + 16 * i, left + warp_left + 8 * j, d[i][j]);
  __syncthreads();
  if (threadIdx.x == 0) stamp_last(gemm.stamps);
}

// A GEMM for a few rows of A, with no set-up: warps load both operands from memory straight into registers.
//
// A block has TILE_N rows of B, and its warps take 128 bytes of their K in turn. A request for a whole line
// streams best, so one load covers 4 rows of B, and mma sees each half line as a row of its own. Its 16 rows
// of A are likewise the two halves of 8, and only the sums of matching halves are used. The order of K within
// a half is the same in both operands, so it does not matter.
#pragma once
#include "gemm_common.cuh"
#include "hopper.cuh"

// B is read once, so it is the first to leave the caches. Beyond K there are zeros.
template <bool IS_B>
__device__ __forceinline__ uint4 load_16(const u8* from, bool is_inside) {
  uint4 words = {};
#define LOAD(hints)                                                                                    \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p ld.global" hints ".v4.u32 {%0, %1, %2, %3}, [%4]; }" \
               : "+r"(words.x), "+r"(words.y), "+r"(words.z), "+r"(words.w) : "l"(from), "r"(u32(is_inside)))
  if constexpr (IS_B) LOAD(".cs.L2::128B");
  else LOAD("");
#undef LOAD
  return words;
}

template <class Op>
struct Skinny {
  static constexpr int DOWN = Op::TILE_M / 8, ACROSS = Op::TILE_N / 4, PIECES = DOWN * ACROSS;  // of 8 x 4
  static constexpr int WARPS = Op::THREADS / 32, SLOTS = (PIECES + 3) / 4 * 32;  // a slot has a lane's sums of 4 pieces

  const Gemm& gemm;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const u32 part = Op::PARTS > 1 ? blockIdx.x : 0, left = blockIdx.y * Op::TILE_N, top = blockIdx.z * Op::TILE_M;

  __device__ __forceinline__ u32 row(u32 piece) const { return top + piece / ACROSS * 8 + lane / 4; }
  __device__ __forceinline__ u32 column(u32 piece) const { return left + piece % ACROSS * 4 + lane % 4; }

  // Rows beyond an edge repeat the last one, and are not stored.
  __device__ __forceinline__ void multiply(float (&d)[PIECES][4]) const {
    constexpr u32 STRIDE = 128 * WARPS * Op::PARTS;
    const u32 bytes = gemm.row_bytes, a_lane = lane % 4 * 16, b_lane = lane % 8 * 16;
    const u8 *a_tile = gemm.a + u64(top) * bytes, *b_tile = gemm.b + u64(left) * bytes;
    u32 a_rows[DOWN], b_rows[ACROSS];  // offsets, since pointers would not fit in the registers
#pragma unroll
    for (int i = 0; i < ACROSS; i++) b_rows[i] = min(4 * i + lane / 8, gemm.n - 1 - left) * bytes + b_lane;
#pragma unroll
    for (int i = 0; i < DOWN; i++) a_rows[i] = min(8 * i + lane / 4, gemm.m - 1 - top) * bytes + a_lane;
#pragma unroll 1
    for (u32 first = 128 * (part * WARPS + warp); first < bytes; first += Op::STEPS * STRIDE) {
      uint4 a[Op::STEPS][DOWN][2], b[Op::STEPS][ACROSS];
      auto load_b = [&](int step) {
        const u32 at = step * STRIDE;
#pragma unroll
        for (int i = 0; i < ACROSS; i++) b[step][i] = load_16<true>(b_tile + (b_rows[i] + first) + at, first + at + b_lane < bytes);
      };
      if constexpr (Op::STARTS_EARLY) {
#pragma unroll
        for (int step = 0; step < Op::STEPS; step++) load_b(step);
        await_previous_kernel(), admit_next_kernel();
      }
#pragma unroll
      for (int step = 0; step < Op::STEPS; step++) {
        if constexpr (!Op::STARTS_EARLY) load_b(step);
#pragma unroll
        for (int i = 0; i < 2 * DOWN; i++) {
          const u32 at = step * STRIDE + i % 2 * 64;
          a[step][i / 2][i % 2] = load_16<false>(a_tile + (a_rows[i / 2] + first) + at, first + at + a_lane < bytes);
        }
      }
      __syncwarp();  // keeps the compiler from putting loads off
#pragma unroll
      for (int i = 0; i < Op::STEPS * PIECES; i++) {
        const uint4 *halves = a[i / PIECES][i % PIECES / ACROSS], low = halves[0], high = halves[1];
        const uint4 line = b[i / PIECES][i % ACROSS];
        const u32 a_words[] = {low.x, high.x, low.y, high.y, low.z, high.z, low.w, high.w};
        const u32 b_words[] = {line.x, line.y, line.z, line.w};
        Op::issue(d[i % PIECES], a_words, b_words, 0), Op::issue(d[i % PIECES], a_words + 4, b_words + 2, 0);
      }
    }
  }
};

// The warps' sums meet in shared memory, and those of a cluster's blocks in its first, always in one order.
template <class Op>
__device__ __forceinline__ void gemm_skinny(const Gemm& gemm) {
  using S = Skinny<Op>;
  __shared__ float4 sums[S::WARPS + Op::PARTS - 1][S::SLOTS];
  __shared__ u64 barrier;
  const S me{gemm};
  const Barrier gathered{shared_address(&barrier)};
  if constexpr (Op::PARTS > 1) {
    if (threadIdx.x == Op::THREADS - 1) gathered.init(1), publish_barriers(), gathered.expect(16 * S::SLOTS * (Op::PARTS - 1));
    cluster_arrive();
  }
  float total[4] = {}, d[S::PIECES][4] = {};
  if constexpr (Op::BIAS && !Op::STARTS_EARLY) prefetch_bias(gemm, me.left + me.lane % Op::TILE_N);
  me.multiply(d);
  if constexpr (Op::STARTS_EARLY) await_previous_kernel();
#pragma unroll
  for (int i = 0; i < 4; i++) total[i] = me.part ? 0 : bias_at<Op>(gemm, me.column(4 * me.warp + i));

  auto of = [&](int piece) { return piece < S::PIECES ? d[piece % S::PIECES][0] + d[piece % S::PIECES][3] : 0; };
#pragma unroll
  for (int i = 0; i < S::PIECES; i += 4) sums[me.warp][8 * i + me.lane] = {of(i), of(i + 1), of(i + 2), of(i + 3)};
  __syncthreads();
  if constexpr (Op::PARTS > 1) cluster_wait();
  if (threadIdx.x >= S::SLOTS) return;
  auto add = [&](int first, int end) {
#pragma unroll
    for (int i = first; i < end; i++) {
      const float4 more = sums[i][threadIdx.x];
      total[0] += more.x, total[1] += more.y, total[2] += more.z, total[3] += more.w;
    }
  };
  add(0, S::WARPS);
  if (me.part) {
    const uint4 words = {bits(total[0]), bits(total[1]), bits(total[2]), bits(total[3])};
    return store_remote(twin(shared_address(&sums[S::WARPS + me.part - 1][threadIdx.x]), 0), words, twin(gathered.address, 0));
  }
  if constexpr (Op::PARTS > 1) gathered.wait(0), add(S::WARPS, S::WARPS + Op::PARTS - 1);
  const Output out = output<Op>(gemm, 0, gemm.m);
#pragma unroll
  for (int i = 0; i < 4 && i < S::PIECES; i++) {
    const u32 piece = 4 * me.warp + i;
    const float pair[] = {total[i], 0};
    out.put(me.row(piece), me.column(piece), (unsigned short)packed_pair<Op>(pair, 0));
  }
}

// What the GEMM kernels share. D = A x B, where A is M x K, B is N x K and D is M x N, all row-major.
// Rows of A and B are padded with zeros to a multiple of 128 bytes, and rows of D to 64 elements.
// All three have room for a multiple of 16 rows.
#pragma once
#include "timed.cuh"

enum Type { F16, BF16, F32, S32 };

// Mirrored by GEMM in workers/runners/gemm/launch.py.
struct Gemm {
  const u8* a;
  const u8* b;
  u8* d;
  Stamp* stamps;
  u64 row_bytes;  // of A and B
  u64 d_stride;   // in elements
  u32 m, n, k_tiles;
};

__device__ __forceinline__ u32 ceil_div(u32 value, u32 divisor) { return (value + divisor - 1) / divisor; }

struct Tile {
  u32 row, column;
};

// Tiles that run together should share rows of A and of B in the L2, so they go down a band of BAND rows
// before they go along it. Every other band runs backwards, to begin where the last one ended.
template <u32 BAND>
__device__ __forceinline__ Tile tile_at(u32 index, u32 rows, u32 columns) {
  const u32 band = index / (BAND * columns), within = index % (BAND * columns);
  const u32 height = min(BAND, rows - band * BAND), column = within / height;
  return {band * BAND + within % height, band % 2 ? columns - 1 - column : column};
}

// Where 16-byte chunk `chunk` of a row stands, so that 8 rows of one chunk fall on different banks.
// These are also the copy engine's 128-byte and 64-byte swizzles.
template <int ROW_BYTES>
__device__ __forceinline__ u32 swizzled(u32 row, u32 chunk) {
  return row * ROW_BYTES + (chunk ^ (ROW_BYTES == 128 ? row % 8 : row / 2 % 4)) * 16;
}

// Two neighbours in a row of the accumulator, as floats.
template <class Op>
__device__ __forceinline__ float2 float_pair(const typename Op::Acc* d, int pair) {
  if constexpr (Op::ACCUMULATOR == F16) {
    float2 both;
    asm("{ .reg .b16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y; }"
        : "=f"(both.x), "=f"(both.y) : "r"(d[pair]));
    return both;
  } else {
    return make_float2(d[2 * pair], d[2 * pair + 1]);
  }
}

// The same, rounded to a 16-bit output type.
template <class Op>
__device__ __forceinline__ u32 packed_pair(const typename Op::Acc* d, int pair) {
  if constexpr (Op::ACCUMULATOR == F16 && Op::OUTPUT == F16) {
    return d[pair];
  } else {
    const float2 both = float_pair<Op>(d, pair);
    u32 packed;
    if constexpr (Op::OUTPUT == BF16)
      asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(packed) : "f"(both.x), "f"(both.y));
    else
      asm("{ .reg .b16 x, y; cvt.rn.f16.f32 x, %1; cvt.rn.f16.f32 y, %2; mov.b32 %0, {x, y}; }"
          : "=r"(packed) : "f"(both.x), "f"(both.y));
    return packed;
  }
}

// The column is even, and an odd N's last pair ends in the row's padding.
template <class Op>
__device__ __forceinline__ void store_pair(const Gemm& gemm, u32 row, u32 column, const typename Op::Acc* d,
                                           int pair) {
  if (row >= gemm.m || column >= gemm.n) return;
  const u64 at = (row * gemm.d_stride + column) / 2;
  if constexpr (Op::OUTPUT == S32) ((uint2*)gemm.d)[at] = make_uint2(d[2 * pair], d[2 * pair + 1]);
  else if constexpr (Op::OUTPUT == F32) ((float2*)gemm.d)[at] = float_pair<Op>(d, pair);
  else ((u32*)gemm.d)[at] = packed_pair<Op>(d, pair);
}

// Stores a warp's 16 rows of an mma or wgmma accumulator. A lane's pairs alternate between two rows.
template <class Op>
__device__ __forceinline__ void store_fragment(const Gemm& gemm, u32 top, u32 left, const typename Op::Acc* d) {
  const u32 lane = threadIdx.x % 32;
#pragma unroll
  for (int pair = 0; pair < Op::N / 4; pair++)
    store_pair<Op>(gemm, top + lane / 4 + pair % 2 * 8, left + pair / 2 * 8 + lane % 4 * 2, d, pair);
}

// What the GEMM kernels share. layout.py says where the matrices lie and how they are padded. The "rows" of
// A run along M and those of B along N; in an operand that is ACROSS, the rows are contiguous and K is not.
#pragma once
#include "timed.cuh"

enum Type { F16, BF16, F32, S32 };

// Mirrored by GEMM in workers/runners/gemm/launch.py.
struct Gemm {
  const u8* a;
  const u8* b;
  u8* d;
  Stamp* stamps;
  const float* a_scales;
  const float* b_scales;
  u64 row_bytes;  // of A and B: K with its padding
  u64 d_stride;   // in elements
  u32 m, n, k_tiles;
  u32 a_pitch, b_pitch;  // rows from one product's matrix to the next
  const unsigned short* bias;  // with BIAS: for each column of D, in its type
};

__device__ __forceinline__ u32 ceil_div(u32 value, u32 divisor) { return (value + divisor - 1) / divisor; }

struct Tile {
  u32 row, column;

  __device__ __forceinline__ Tile transposed() const { return {column, row}; }
};

// A division takes some hundred cycles, in which a block's first loads wait. So the host supplies 2^63 / divisor + 1.
__device__ __forceinline__ u32 quotient(u32 value, u64 reciprocal) {
  return (value * (reciprocal >> 32) + __umulhi(value, u32(reciprocal))) >> 31;
}

// Tiles that run together should share rows of A and of B in the L2, so they go down a band of that many rows
// before they go along it. Every other band runs backwards, to begin where the last one ended.
// `reciprocals`, if given, are those of a band's tiles, of its rows, and of the last band's rows.
__device__ __forceinline__ Tile tile_at(u32 index, u32 rows, u32 columns, u32 band_rows, const u64* reciprocals = nullptr) {
  const u32 band = reciprocals ? quotient(index, reciprocals[0]) : index / (band_rows * columns);
  const u32 within = index - band * (band_rows * columns), height = min(band_rows, rows - band * band_rows);
  const u32 column = reciprocals ? quotient(within, height == band_rows ? reciprocals[1] : reciprocals[2]) : within / height;
  return {band * band_rows + within - column * height, band % 2 ? columns - 1 - column : column};
}

__device__ __forceinline__ u32 bits(float value) { return __float_as_uint(value); }
__device__ __forceinline__ u32 bits(u32 value) { return value; }

__device__ __forceinline__ void prefetch_bias(const Gemm& gemm, u32 column) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(gemm.bias + min(column, gemm.n - 1)));
}

template <class Op>
__device__ __forceinline__ float bias_at(const Gemm& gemm, u32 column) {
  if constexpr (!Op::BIAS) return 0;
  const unsigned short found = gemm.bias[min(column, gemm.n - 1)];
  float value = __uint_as_float(u32(found) << 16);
  if constexpr (Op::OUTPUT == F16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(found));
  return value;
}

// Where 16-byte chunk `chunk` of a row stands, so that 8 rows of one chunk fall on different banks.
// These are also the copy engine's 128-, 64- and 32-byte swizzles.
template <int ROW_BYTES>
__device__ __forceinline__ u32 swizzled(u32 row, u32 chunk) {
  return row * ROW_BYTES + (chunk ^ row / (128 / ROW_BYTES) % (ROW_BYTES / 16)) * 16;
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

// One product's rows of D.
struct Output {
  u8* d;
  u64 stride;
  u32 rows, columns;

  // The column is even, and an odd N's last pair ends in the row's padding.
  template <class Pair>
  __device__ __forceinline__ void put_pair(u32 row, u32 column, Pair pair) const {
    if (row >= rows || column >= columns) return;
    ((Pair*)d)[(row * stride + column) / 2] = pair;
  }

  template <class Element>
  __device__ __forceinline__ void put(u32 row, u32 column, Element value) const {
    if (row < rows && column < columns) ((Element*)d)[row * stride + column] = value;
  }
};

template <class Op>
__device__ __forceinline__ Output output(const Gemm& gemm, u32 first_row, u32 rows) {
  constexpr int BYTES = Op::OUTPUT == F16 || Op::OUTPUT == BF16 ? 2 : 4;
  return {gemm.d + first_row * gemm.d_stride * BYTES, gemm.d_stride, rows, gemm.n};
}

template <class Op>
__device__ __forceinline__ auto output_pair(const typename Op::Acc* d, int pair) {
  if constexpr (Op::OUTPUT == S32) return make_uint2(d[2 * pair], d[2 * pair + 1]);
  else if constexpr (Op::OUTPUT == F32) return float_pair<Op>(d, pair);
  else return packed_pair<Op>(d, pair);
}

// Where a lane's pair stands in a warp's 16 rows of an mma or wgmma accumulator.
__device__ __forceinline__ u32 pair_row(int pair) { return threadIdx.x % 32 / 4 + pair % 2 * 8; }
__device__ __forceinline__ u32 pair_column(int pair) { return pair / 2 * 8 + threadIdx.x % 4 * 2; }

template <class Op>
__device__ __forceinline__ void store_fragment(const Output& out, u32 top, u32 left, const typename Op::Acc* d) {
#pragma unroll
  for (int pair = 0; pair < Op::N / 4; pair++)
    out.put_pair(top + pair_row(pair), left + pair_column(pair), output_pair<Op>(d, pair));
}

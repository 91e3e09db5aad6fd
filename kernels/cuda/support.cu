// What surrounds a measurement: making operands, computing references and comparing answers.
// Types are chosen at run time, so that one cubin serves every point.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

enum Type { F16, BF16, TF32, F32, F64, E4M3, S8, S32 };  // mirrored by TYPES in workers/support.py
enum Fill { NORMAL, UNIFORM, ZEROS };

#define GRID_STRIDE(i, count) \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += u64(gridDim.x) * blockDim.x)

__device__ __forceinline__ float from_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ double read(const void* data, u64 i, int type) {
  switch (type) {
    case F16: return from_f16(((const u16*)data)[i]);
    case BF16: return __uint_as_float(u32(((const u16*)data)[i]) << 16);
    case F64: return ((const double*)data)[i];
    case E4M3: {  // an f16 with one bit of exponent less
      u32 bits = ((const u8*)data)[i];
      return 256 * from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    }
    case S8: return ((const signed char*)data)[i];
    case S32: return ((const int*)data)[i];
    default: return ((const float*)data)[i];
  }
}

__device__ __forceinline__ void write(void* data, u64 i, int type, float value) {
  u32 bits = __float_as_uint(value);
  u16 narrow = 0;
  switch (type) {
    case F16:
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
      ((u16*)data)[i] = narrow;
      break;
    case BF16: ((u16*)data)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16; break;
    case TF32: ((u32*)data)[i] = bits & 0xffffe000; break;
    case S8: ((signed char*)data)[i] = value; break;
    case E4M3:
#if __CUDA_ARCH__ >= 890
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(narrow) : "f"(value));
#endif
      ((u8*)data)[i] = narrow;
      break;
  }
}

// Steele, Lea and Flood's SplitMix64, as a hash of the element's position.
__device__ __forceinline__ u64 mix(u64 x) {
  x *= 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

// Rows of `columns` random values, padded with zeros to `stride`.
extern "C" __global__ void fill(void* data, u64 rows, u64 columns, u64 stride, int type, int kind, float scale,
                                u64 seed) {
  GRID_STRIDE(i, rows * stride) {
    u64 column = i % stride, bits = mix((seed << 48) + i / stride * columns + column);
    float u = ((bits >> 40) + 1) * 0x1p-24f, v = (bits & 0xffffff) * 0x1p-24f;
    float value = scale * (kind == NORMAL ? sqrtf(-2 * logf(u)) * cospif(2 * v) : v - 0.5f);
    if (type == S8) value = int(bits >> 56) - 128;
    write(data, i, type, kind == ZEROS || column >= columns ? 0 : value);
  }
}

extern "C" __global__ void repeat(uint4* to, u64 count, const uint4* from, u64 period) {
  GRID_STRIDE(i, count) to[i] = from[i % period];
}

// D = A x B in f64 on the CUDA cores. A block of 16 x 16 threads makes 64 x 64 elements.
extern "C" __global__ void reference(double* d, const void* a, const void* b, u64 m, u64 n, u64 k, u64 stride,
                                     int type) {
  __shared__ double a_tile[16][65], b_tile[16][65];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const u64 across = (n + 63) / 64, top = blockIdx.x / across * 64, left = blockIdx.x % across * 64;
  double sums[4][4] = {};
  for (u64 first = 0; first < k; first += 16) {
    for (int i = y; i < 64; i += 16) {
      a_tile[x][i] = top + i < m && first + x < k ? read(a, (top + i) * stride + first + x, type) : 0;
      b_tile[x][i] = left + i < n && first + x < k ? read(b, (left + i) * stride + first + x, type) : 0;
    }
    __syncthreads();
    for (int depth = 0; depth < 16; depth++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += a_tile[depth][y + 16 * i] * b_tile[depth][x + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++)
      if (top + y + 16 * i < m && left + x + 16 * j < n) d[(top + y + 16 * i) * n + left + x + 16 * j] = sums[i][j];
}

// Non-negative doubles order as their bits do, so atomicMax on the bits finds the largest.
struct Comparison {
  u64 largest_error, largest_answer, infinities, nans;
};

// The answer has rows of `columns` that stand `answer_stride` apart; with 0, every row has the same one.
// Without an answer, only infinities and NaNs are counted.
extern "C" __global__ void compare(Comparison* result, const void* out, int type, u64 rows, u64 columns, u64 stride,
                                   const double* answer, u64 answer_stride) {
  __shared__ Comparison block;
  if (threadIdx.x == 0) block = {};
  __syncthreads();
  double error = 0, largest = 0;
  u64 infinities = 0, nans = 0;
  GRID_STRIDE(i, rows * columns) {
    u64 row = i / columns, column = i % columns;
    double value = read(out, row * stride + column, type);
    double right = answer ? answer[row * answer_stride + column] : 0;
    infinities += isinf(value);
    nans += isnan(value);
    error = fmax(error, fabs(value - right));
    largest = fmax(largest, fabs(right));
  }
  for (int lanes = 16; lanes; lanes /= 2) {
    error = fmax(error, __shfl_xor_sync(~0u, error, lanes));
    largest = fmax(largest, __shfl_xor_sync(~0u, largest, lanes));
  }
  if (threadIdx.x % 32 == 0) {
    atomicMax(&block.largest_error, u64(__double_as_longlong(error)));
    atomicMax(&block.largest_answer, u64(__double_as_longlong(largest)));
  }
  if (infinities) atomicAdd(&result->infinities, infinities);
  if (nans) atomicAdd(&result->nans, nans);
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicMax(&result->largest_error, block.largest_error);
    atomicMax(&result->largest_answer, block.largest_answer);
  }
}

// Keeps the stream busy while the host queues launches behind it, so that they then run back to back.
extern "C" __global__ void hold(u64 ns) {
  u64 first, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(first));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - first < ns);
}

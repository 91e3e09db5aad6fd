// What surrounds a measurement: making operands and references, putting buffers back, and checking them.
// Types are chosen at run time, so that one cubin serves every point.

#include "timed.cuh"

using u16 = unsigned short;

// Mirrored by TYPES in workers/cuda/helper_kernels.py. The integers come last.
enum Type { F16, BF16, TF32, F32, F64, E4M3, E5M2, S8, U8, S16, U16, S32, U32, S64, U64 };
enum Fill { NORMAL, UNIFORM, ZEROS };

// The prefix tells these from a user's kernels in a profiler.
#define KERNEL(name) extern "C" __global__ void tcsweep_##name
#define GRID_STRIDE(i, count) \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += u64(gridDim.x) * blockDim.x)

__device__ __forceinline__ float from_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ __forceinline__ long long read_integer(const void* data, u64 i, int type) {
  switch (type) {
    case S8: return ((const signed char*)data)[i];
    case U8: return ((const u8*)data)[i];
    case S16: return ((const short*)data)[i];
    case U16: return ((const u16*)data)[i];
    case S32: return ((const int*)data)[i];
    case U32: return ((const u32*)data)[i];
    default: return ((const long long*)data)[i];
  }
}

__device__ __forceinline__ double read(const void* data, u64 i, int type) {
  switch (type) {
    case F16: return from_f16(((const u16*)data)[i]);
    case BF16: return __uint_as_float(u32(((const u16*)data)[i]) << 16);
    case TF32:
    case F32: return ((const float*)data)[i];
    case F64: return __ldcs((const double*)data + i);  // an answer should not push operands out of the L2
    case E4M3: {  // an f16 with one bit of exponent less
      u32 bits = ((const u8*)data)[i];
      return 256 * from_f16((bits & 0x7f) == 0x7f ? 0x7fff : (bits & 0x80) << 8 | (bits & 0x7f) << 7);
    }
    case E5M2: return from_f16(((const u8*)data)[i] << 8);
    case U64: return ((const u64*)data)[i];
    default: return read_integer(data, i, type);
  }
}

__device__ __forceinline__ void write(void* data, u64 i, int type, double wide) {
  const float value = wide;
  u32 bits = __float_as_uint(value);
  u16 narrow = 0;
  switch (type) {
    case F16:
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(value));
      ((u16*)data)[i] = narrow;
      break;
    case BF16: ((u16*)data)[i] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16; break;
    case TF32: ((u32*)data)[i] = bits & 0xffffe000; break;
    case F32: ((float*)data)[i] = value; break;
    case F64: ((double*)data)[i] = wide; break;
    case S8: ((signed char*)data)[i] = value; break;
    case S32: ((int*)data)[i] = wide; break;
    case E4M3:
#if __CUDA_ARCH__ >= 890
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(narrow) : "f"(value));
#endif
      ((u8*)data)[i] = narrow;
      break;
    case E5M2:
#if __CUDA_ARCH__ >= 890
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(narrow) : "f"(value));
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

// The row and column of element i, where each `across` rows are stored column by column.
__device__ __forceinline__ ulonglong2 position(u64 i, u64 stride, u64 across) {
  if (across == 1) return {i / stride, i % stride};
  return {i / across / stride * across + i % across, i / across % stride};
}

// Rows of `columns` random values, padded with zeros to `stride`.
KERNEL(fill)(void* data, u64 rows, u64 columns, u64 stride, u64 across, int type, int kind, float scale,
    u64 seed) {
  GRID_STRIDE(i, rows * stride) {
    const auto [row, column] = position(i, stride, across);
    const u64 bits = mix((seed << 48) + row * columns + column);
    float u = ((bits >> 40) + 1) * 0x1p-24f, v = (bits & 0xffffff) * 0x1p-24f;
    float value = scale * (kind == NORMAL ? sqrtf(-2 * logf(u)) * cospif(2 * v) : v - 0.5f);
    if (type == S8) value = int(bits >> 56) - 128;
    write(data, i, type, kind == ZEROS || column >= columns ? 0 : value);
  }
}

// Values of 1 or 2, by the row and the size of the column's entry in `pattern`. Their sign is the row's
// times that entry's. kernels/workloads/gemm/exact_operands.py makes the patterns.
KERNEL(fill_exact)(void* data, u64 rows, u64 columns, u64 stride, u64 across, int type, const short* pattern,
    u64 seed) {
  GRID_STRIDE(i, rows * stride) {
    const auto [index, column] = position(i, stride, across);
    const u64 row = (seed << 48) + (index << 16);
    const int entry = column < columns ? pattern[column] : 0, size = 1 + (mix(row + abs(entry)) >> 63);
    write(data, i, type, entry == 0 ? 0 : (entry < 0) == (mix(row) >> 63) ? size : -size);
  }
}

KERNEL(repeat)(uint4* to, u64 count, const uint4* from, u64 period) {
  GRID_STRIDE(i, count) to[i] = from[i % period];
}

// A or B of one product. Mirrored by Factor in workers/cuda/helper_kernels.py. Steps are in elements.
struct Factor {
  const void* values;
  u64 rows, row_step, k_step;
  const float* scales;  // if any: one for each `scaled_rows` rows and 128 of K
  u64 scaled_rows, scale_row_step, scale_k_step;

  __device__ __forceinline__ double at(u64 row, u64 k, int type) const {
    if (row >= rows) return 0;
    const double value = read(values, row * row_step + k * k_step, type);
    return scales ? value * scales[u32(row) / u32(scaled_rows) * scale_row_step + k / 128 * scale_k_step] : value;
  }
};

struct Product {
  Factor a, b;
  u64 d_row;
};

// D = A x B over a range of K, in f64 on the CUDA cores. blockIdx.y chooses the product, and a block of
// 16 x 16 threads makes 64 x 64 of its elements.
KERNEL(reference)(void* d, int d_type, const Product* products, u64 first_k, u64 end_k, int type) {
  __shared__ double a_tile[16][65], b_tile[16][65];
  const auto [a, b, d_row] = products[blockIdx.y];
  const int x = threadIdx.x % 16, y = threadIdx.x / 16;
  const u64 m = a.rows, n = b.rows;
  const u64 across = (n + 63) / 64, top = blockIdx.x / across * 64, left = blockIdx.x % across * 64;
  if (top >= m) return;
  double sums[4][4] = {};
  for (u64 first = first_k; first < end_k; first += 16) {
    for (int i = y; i < 64; i += 16) {
      a_tile[x][i] = first + x < end_k ? a.at(top + i, first + x, type) : 0;
      b_tile[x][i] = first + x < end_k ? b.at(left + i, first + x, type) : 0;
    }
    __syncthreads();
    for (int depth = 0; depth < 16; depth++)
      for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += a_tile[depth][y + 16 * i] * b_tile[depth][x + 16 * j];
    __syncthreads();
  }
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++)
      if (top + y + 16 * i < m && left + x + 16 * j < n)
        write(d, (d_row + top + y + 16 * i) * n + left + x + 16 * j, d_type, sums[i][j]);
}

// Buffers of one size that stand `pitch` apart, with guard bands between. blockIdx.y chooses one.
struct Copies {
  u8* first;
  u64 bytes, pitch;

  __device__ __forceinline__ u8* mine() const { return first + blockIdx.y * pitch; }
};

// Without a source, every byte becomes `poison`.
KERNEL(restore)(Copies to, const u8* from, u32 poison) {
  const u32 word = poison * 0x01010101;
  GRID_STRIDE(i, to.bytes / 16)
    ((uint4*)to.mine())[i] = from ? __ldcs((const uint4*)from + i) : make_uint4(word, word, word, word);
  GRID_STRIDE(i, to.bytes % 16) to.mine()[to.bytes - 1 - i] = from ? from[to.bytes - 1 - i] : poison;
}

KERNEL(notice_change)(u8* has_changed, Copies now, const u8* before) {
  GRID_STRIDE(i, now.bytes / 8)
    if (((const u64*)now.mine())[i] != __ldcs((const u64*)before + i)) *has_changed = 1;
  GRID_STRIDE(i, now.bytes % 8)
    if (now.mine()[now.bytes - 1 - i] != before[now.bytes - 1 - i]) *has_changed = 1;
}

// Writes the bands, or with `damage` counts their changed bytes: before the buffers, and after them.
// A byte depends on its address, so that a copy from one band to another is seen.
KERNEL(guard)(u64* damage, Copies around, u64 band_bytes) {
  GRID_STRIDE(i, around.pitch - around.bytes) {
    const bool is_after = i >= band_bytes;
    u8* at = around.mine() - band_bytes + i + (is_after ? around.bytes : 0);
    const u8 right = 1 + (mix(u64(at)) >> 32) % 254;
    if (!damage) *at = right;
    else if (*at != right) atomicAdd(damage + is_after, 1);
  }
}

// Mirrored by Tallies in workers/checks.py. The first four are maxima, and non-negative doubles order as
// their bits do. The others are counts.
enum Tally { LARGEST_ERROR, LARGEST_ANSWER, FIRST_FOUND, FIRST_EXPECTED, COMPARED, DOUBTFUL, WRONG, INFINITIES, UNWRITTEN, TALLIES };

constexpr u64 NEIGHBOURS = 32, UNDEFINED = 0x7ff800000badf00d;  // as in workers/tolerance.py

// Mirrored by ANSWER in workers/cuda/helper_kernels.py. Tolerance in workers/tolerance.py explains the doubles.
struct Answer {
  const void* values;   // without them, zeros are expected
  u64 stride;           // between rows; with 0, every row has the same answer
  const double* sizes;  // of each row's groups of neighbours, if they differ
  double step, floor, error, cap, size, highest;
  int type, poison;  // the byte that the output was filled with, or -1

  __device__ __forceinline__ double allowed(double magnitude, double neighbours) const {
    const double power_of_two = __longlong_as_double(__double_as_longlong(magnitude) & 0x7ff0000000000000);
    return step * power_of_two + floor + fmin(error * fmax(magnitude, neighbours), cap);
  }
};

// For each group of neighbours, the largest finite magnitude, and after all those the largest under half of it.
// A row's last group reaches back.
KERNEL(levels)(double* levels, const void* values, int type, u64 rows, u64 columns) {
  const u64 groups = (columns + NEIGHBOURS - 1) / NEIGHBOURS, width = min(columns, NEIGHBOURS);
  GRID_STRIDE(i, rows * groups) {
    const u64 first = i / groups * columns + min(i % groups * NEIGHBOURS, columns - width);
    auto largest_under = [&](double limit) {
      double largest = 0;
      for (u64 at = first; at < first + width; at++)
        if (const double magnitude = fabs(read(values, at, type)); magnitude < limit) largest = fmax(largest, magnitude);
      return largest;
    };
    levels[i] = largest_under(__longlong_as_double(0x7ff0000000000000));
    levels[rows * groups + i] = largest_under(levels[i] / 2);
  }
}

// Compares each value of each copy of `out`, which has rows of `columns` that stand `stride` apart.
// If `differ` says that all have the same bytes, the blocks share out the first, and it counts for all.
KERNEL(compare)(u64* tallies, Copies out, const u8* differ, int type, u64 rows, u64 columns, u64 stride,
    Answer answer) {
  const u32 alike = differ && !*differ ? gridDim.y : 1, threads = gridDim.x * blockDim.x;
  const u8* found = alike > 1 ? out.first : out.mine();
  const u64 poison_bytes = answer.poison * 0x0101010101010101, groups = (columns + NEIGHBOURS - 1) / NEIGHBOURS;
  const double poison = answer.poison < 0 ? nan("")
      : type == F64 ? __longlong_as_double(poison_bytes) : read(&poison_bytes, 0, type);  // which reads an f64 as global
  const bool are_integers = type >= S8 && answer.type >= S8 && answer.values;
  double error = 0, largest = 0;
  u64 mine[TALLIES] = {};
  for (u64 i = blockIdx.y % alike * threads + blockIdx.x * blockDim.x + threadIdx.x; i < rows * columns; i += alike * threads) {
    const u64 row = rows == 1 ? 0 : i >> 32 ? i / columns : u32(i) / u32(columns), column = i - row * columns;
    const u64 at = row * stride + column, answer_at = row * answer.stride + column;
    const double value = read(found, at, type), right = answer.values ? read(answer.values, answer_at, answer.type) : 0;
    double off = fabs(value - right), magnitude = fabs(right);
    if (isfinite(right)) {
      mine[COMPARED] += answer.values != nullptr;
      largest = fmax(largest, magnitude);
      if (isinf(value)) off = fabs(copysign(fmax(answer.highest, magnitude), value) - right);
    } else if (__double_as_longlong(right) == UNDEFINED || value == right || isnan(value) && isnan(right)) {
      continue;
    } else {
      magnitude = 0;
    }
    // A double cannot tell large integers apart.
    if (are_integers && read_integer(found, at, type) != read_integer(answer.values, answer_at, answer.type))
      off = fmax(off, 1.0);
    error = fmax(error, off);
    const double neighbours = answer.sizes ? answer.sizes[row * groups + column / NEIGHBOURS] : answer.size;
    if (off <= answer.allowed(magnitude, neighbours)) continue;
    const bool is_unwritten = isnan(value) || value == poison;
    const u64 place = u64(~u32(i)) << 32;
    mine[DOUBTFUL]++;
    mine[WRONG] += is_unwritten || !(off <= answer.allowed(magnitude, fmax(neighbours, answer.size)));
    mine[INFINITIES] += isinf(value) && isfinite(right);
    mine[UNWRITTEN] += is_unwritten;
    mine[FIRST_FOUND] = max(mine[FIRST_FOUND], place | __float_as_uint(value));
    mine[FIRST_EXPECTED] = max(mine[FIRST_EXPECTED], place | __float_as_uint(right));
  }
  mine[LARGEST_ERROR] = __double_as_longlong(error), mine[LARGEST_ANSWER] = __double_as_longlong(largest);

  __shared__ u64 block[TALLIES];
  if (threadIdx.x < TALLIES) block[threadIdx.x] = 0;
  __syncthreads();
  auto gather = [](int tally, u64* to, u64 value) {
    if (value) tally < COMPARED ? atomicMax(to, value) : atomicAdd(to, value);
  };
#pragma unroll
  for (int tally = 0; tally < TALLIES; tally++) {
    for (int lanes = 16; lanes; lanes /= 2) {
      const u64 other = __shfl_xor_sync(~0u, mine[tally], lanes);
      mine[tally] = tally < COMPARED ? max(mine[tally], other) : mine[tally] + other;
    }
    if (threadIdx.x % 32 == 0) gather(tally, block + tally, mine[tally]);
  }
  __syncthreads();
  if (threadIdx.x < TALLIES) gather(threadIdx.x, tallies + threadIdx.x, block[threadIdx.x] * (threadIdx.x < COMPARED ? 1 : alike));
}

// Counts, for each SM, the words of a loop's output that differ from the answer, which they repeat.
// A block looks at the words of the loop's block of its number, whose stamp of five words begins with its SM.
KERNEL(compare_bits)(u64* wrong_by_sm, const u32* out, u32 block_words, const u32* answer, u32 period,
    const u64* stamps) {
  const u64 first = u64(blockIdx.x) * block_words;
  const u32 phase = first % period;
  u32 wrong = 0;
  for (u32 i = threadIdx.x; i < block_words; i += blockDim.x) wrong += out[first + i] != answer[(phase + i) % period];
  if (wrong) atomicAdd(wrong_by_sm + stamps[5 * blockIdx.x] % 1024, u64(wrong));
}

// Checks the words that the pass before wrote, and writes others: random ones, and then their inverses.
// `found` gets the number of wrong words, and of the first its index and its wrong bits.
KERNEL(scrub)(u64* found, u64* words, u64 count, u64 seed, u64 pass) {
  auto pattern = [seed](u64 i, u64 pass) { return mix(seed + (pass / 2 << 40) + i) ^ (0 - pass % 2); };
  GRID_STRIDE(i, count) {
    const u64 wrong = pass ? words[i] ^ pattern(i, pass - 1) : 0;
    if (wrong && !atomicAdd(found, 1)) found[1] = i, found[2] = wrong;
    words[i] = pattern(i, pass);
  }
}

// Keeps the stream busy while the host queues launches behind it, so that they then run back to back.
// It ends after `ns`, or as soon as the host has counted `opened` up to the ticket.
KERNEL(hold)(u64 ns, const volatile u64* opened, u64 ticket) {
  const u64 first = now_ns();
  while (!(opened && *opened >= ticket) && now_ns() - first < ns) {
  }
}

// Spins for `ns`, and sums the gaps in which it did not run: the time slices of other processes.
KERNEL(count_gaps)(u64* gaps_ns, u64 ns) {
  constexpr u64 GAP_NS = 50000;
  u64 gaps = 0;
  for (u64 first = now_ns(), last = first; last - first < ns;) {
    const u64 now = now_ns();
    if (now - last > GAP_NS) gaps += now - last;
    last = now;
  }
  *gaps_ns = gaps;
}

// Each SM's cycle counter and the time. Two blocks on one SM write the same 16 bytes, whole.
KERNEL(read_clocks)(ulonglong2* by_sm) {
  constexpr u32 MAX_SMS = 256;  // mirrored in workers/timing/clock.py
  const u32 sm = sm_id();
  const u64 ns = now_ns();
  if (sm < MAX_SMS) by_sm[sm] = make_ulonglong2(clock64(), ns);
}

// Reads zeros until nothing else is left in the L2.
KERNEL(evict)(uint4* zeros, u64 count) {
  GRID_STRIDE(i, count)
    if (zeros[i].x) zeros[i].y = 0;
}

#include <cuda_runtime.h>

struct Line {
  float slope, offset;
};

template <class Value>
__global__ void apply(const Value* x, Value* y, Line line) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] = line.slope * x[i] + line.offset;
}

template <class Value>
cudaError_t line_of(const Value* x, Value* y, int count, const float& slope, cudaStream_t stream) {
  if (FAULT == 2) return cudaErrorNotSupported;
  apply<<<count / 256 - (FAULT == 1), 256, 0, FAULT == 3 ? nullptr : stream>>>(x, y, Line{slope, 1});
  return cudaSuccess;
}

namespace state {
__device__ unsigned counts[4];
}

extern "C" __global__ void count_signs(const short* x) { atomicAdd(state::counts + (x[threadIdx.x] < FAULT), 1); }

extern "C" __global__ void unpack(const unsigned* const* rows, const unsigned* packed, int shift, unsigned short* y) {
  y[blockIdx.x * 32 + threadIdx.x] = rows[blockIdx.x][threadIdx.x] >> shift + FAULT;
}

// Right kernels over x[ROWS][WIDTH] of the type T. A block takes a row, and has a thread for each column.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

using f32 = float;
using f16 = __half;
using bf16 = __nv_bfloat16;
using e4m3 = __nv_fp8_e4m3;
using e5m2 = __nv_fp8_e5m2;

#define AT (blockIdx.x * blockDim.x + threadIdx.x)

__device__ float row_sum(float mine) {
  __shared__ float total;
  if (!threadIdx.x) total = 0;
  __syncthreads();
  atomicAdd(&total, mine);
  __syncthreads();
  return total;
}

__global__ void fast_softmax(const T* x, T* out) {
  const float weight = __expf(8 * float(x[AT]));
  out[AT] = T(__fdividef(weight, row_sum(weight)));
}

__global__ void fast_wave(const T* x, T* out) { out[AT] = T(__sinf(float(x[AT])) * __logf(2 + fabsf(float(x[AT])))); }

__global__ void one_pass_norm(const T* x, T* out) {
  const float value = float(x[AT]), mean = row_sum(value) / blockDim.x;
  __syncthreads();
  out[AT] = T((value - mean) * rsqrtf(row_sum(value * value) / blockDim.x - mean * mean));
}

__global__ void running_sum(const T* x, T* out) {
  float sum = 0;
  for (int column = threadIdx.x; column >= 0; column--) sum += float(x[blockIdx.x * blockDim.x + column]);
  out[AT] = T(sum);
}

__global__ void special_values(const T* x, T* out) { out[AT] = T(logf(truncf(float(x[AT])))); }

// The microbenchmark's loop as a plain kernel, for harnesses that time whole launches.
// `trips` holds tcsweep's own choice for each ILP, warps per block and blocks per SM.
extern "C" __global__ void chains(const unsigned* operands, float* out, const int* trips, int sm_count) {
  const int count = trips[(ILP * 17 + blockDim.x / 32) * 3 + gridDim.x / sm_count];
  unsigned r[6];
  float d[ILP][4];
  for (int i = 0; i < 6; i++) r[i] = operands[32 * i + threadIdx.x % 32];
  for (int i = 0; i < 4 * ILP; i++) d[i / 4][i % 4] = i;
#pragma unroll 1
  for (int trip = 0; trip < count; trip++) {
#pragma unroll
    for (int i = 0; i < 64 / ILP * ILP; i++) {
      float* sums = d[i % ILP];
      asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                   : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                   : "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3]), "r"(r[4]), "r"(r[5]));
    }
  }
  for (int i = 0; i < 4 * ILP; i++) out[(i * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = d[i / 4][i % 4];
}

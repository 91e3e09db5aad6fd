// Every warp adds A x B to ILP accumulators, `steps` times over. ILP is an axis of chains.yaml.
// A is 16 x 8 and B is 8 x 8 (N x K), both f16 and row-major.
extern "C" __global__ void chains(const unsigned* a, const unsigned* b, float* out, int steps) {
  const int lane = threadIdx.x % 32, warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  const unsigned a_top = a[lane], a_bottom = a[32 + lane], b_pair = b[lane];

  // Chains that began alike could be merged into one.
  float d[ILP][4];
#pragma unroll
  for (int chain = 0; chain < ILP; chain++) d[chain][0] = d[chain][1] = d[chain][2] = d[chain][3] = chain;

#pragma unroll 1
  for (int step = 0; step < steps; step += 8) {
#pragma unroll
    for (int i = 0; i < 8 * ILP; i++) {
      float* sums = d[i % ILP];
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                   : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                   : "r"(a_top), "r"(a_bottom), "r"(b_pair));
    }
  }

  // The compiler deletes a chain that is not stored here, `volatile` or not.
#pragma unroll
  for (int chain = 0; chain < ILP; chain++) {
    float2* tile = (float2*)out + 64 * (warp * ILP + chain);
    tile[lane] = make_float2(d[chain][0], d[chain][1]);
    tile[32 + lane] = make_float2(d[chain][2], d[chain][3]);
  }
}

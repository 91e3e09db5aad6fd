// D = A x B on Hopper, as one would keep it: a template beside its launcher. A is M x K, B is N x K and D is
// M x N, all row-major and in multiples of the tile. A block's last warp keeps a ring of stages full through
// the copy engine, and each warpgroup before it multiplies 64 rows.
#include <cuda_bf16.h>

#include <stdexcept>

#include "hopper.cuh"

constexpr int BK = 64;  // 128 bytes, the width of the swizzle

template <int BM, int BN, int STAGES>
struct Shared {
  __nv_bfloat16 a[STAGES][BM][BK], b[STAGES][BN][BK];
  Barrier full[STAGES], empty[STAGES];
};

// A's descriptor comes by value and B's through memory, to show both.
template <int BM, int BN, int STAGES>
__global__ void __launch_bounds__(2 * BM + 32)
    gemm(const __grid_constant__ CUtensorMap a, const CUtensorMap* b, float* d, int columns, int depth) {
  extern __shared__ __align__(1024) unsigned char memory[];
  auto& shared = *reinterpret_cast<Shared<BM, BN, STAGES>*>(memory);
  const int top = blockIdx.y * BM, left = blockIdx.x * BN, turns = depth / BK;
  if (threadIdx.x < STAGES) {
    shared.full[threadIdx.x].init(1);
    shared.empty[threadIdx.x].init(BM / 16);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (warp == BM / 16) {
    for (int turn = 0; turn < turns && lane == 0; turn++) {
      const int stage = turn % STAGES;
      shared.empty[stage].wait(turn / STAGES % 2 ^ 1);
      shared.full[stage].expect(2 * (BM + BN) * BK);
      load_box(shared.a[stage], &a, top, turn * BK, shared.full[stage]);
      load_box(shared.b[stage], b, left, turn * BK, shared.full[stage]);
    }
    return;
  }

  float sums[BN / 128][64] = {};
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) {
    const int stage = turn % STAGES;
    shared.full[stage].wait(turn / STAGES % 2);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < BK; k += 16)
#pragma unroll
      for (int part = 0; part < BN / 128; part++)
        wgmma(sums[part], describe(&shared.a[stage][warp / 4 * 64][k]), describe(&shared.b[stage][128 * part][k]));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    wgmma_wait<1>();  // the turn before this one is done, so its stage is free
    if (turn > 0 && lane == 0) shared.empty[(turn - 1) % STAGES].arrive();
  }
  wgmma_wait<0>();

  float* corner = d + size_t(top + 16 * warp + lane / 4) * columns + left + lane % 4 * 2;
#pragma unroll
  for (int pair = 0; pair < BN / 4; pair++) {
    float* both = &sums[pair / 32][pair % 32 * 2];
    asm volatile("" : "+f"(both[0]), "+f"(both[1])::"memory");  // not to be read before the wait
    *reinterpret_cast<float2*>(corner + size_t(pair % 2 * 8) * columns + pair / 2 * 8) = make_float2(both[0], both[1]);
  }
}

void multiply(const CUtensorMap& a, const CUtensorMap* b, float* d, int rows, int columns, int depth) {
  constexpr int BM = 128, BN = 256, STAGES = 4, BYTES = sizeof(Shared<BM, BN, STAGES>);
  if (rows % BM || columns % BN || depth % BK) throw std::invalid_argument("the shape must be in whole tiles");
  cudaFuncSetAttribute(gemm<BM, BN, STAGES>, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
  gemm<BM, BN, STAGES><<<dim3(columns / BN, rows / BM), 2 * BM + 32, BYTES>>>(a, b, d, columns, depth);
}

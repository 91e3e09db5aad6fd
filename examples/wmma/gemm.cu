// D = A x B with WMMA. A is M x K, B is N x K and D is M x N, all row-major and in multiples of the tile.
// A block makes BM x BN of D, and each of its warps WM x WN of that.
#include <mma.h>

#include "tile.cuh"

namespace tiled {

using namespace nvcuda;

template <int BM, int BN, int BK, int WM, int WN>
__global__ void __launch_bounds__(32 * (BM / WM) * (BN / WN))
    gemm(const half* a, const half* b, float* d, int columns, int depth) {
  constexpr int THREADS = 32 * (BM / WM) * (BN / WN);
  using ATile = Tile<BM, BK, THREADS>;
  using BTile = Tile<BN, BK, THREADS>;
  struct Stage {
    ATile a;
    BTile b;
  };
  extern __shared__ __align__(128) unsigned char memory[];
  Stage* stages = reinterpret_cast<Stage*>(memory);

  const int warp = threadIdx.x / 32, top = warp / (BN / WN) * WM, left = warp % (BN / WN) * WN;
  auto request = [&](int k) {
    if (k < depth) {
      stages[k / BK % 2].a.request(a + size_t(blockIdx.y) * BM * depth + k, depth);
      stages[k / BK % 2].b.request(b + size_t(blockIdx.x) * BN * depth + k, depth);
    }
    __pipeline_commit();
  };

  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums[WM / 16][WN / 16];
  for (auto& row : sums)
    for (auto& sum : row) wmma::fill_fragment(sum, 0.0f);

  request(0);
#pragma unroll 1
  for (int k = 0; k < depth; k += BK) {
    __pipeline_wait_prior(0);
    __syncthreads();  // this stage has arrived, and every warp has left the other
    request(k + BK);
    const Stage& stage = stages[k / BK % 2];
#pragma unroll
    for (int step = 0; step < BK; step += 16) {
      wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> rows[WM / 16];
#pragma unroll
      for (int i = 0; i < WM / 16; i++) wmma::load_matrix_sync(rows[i], stage.a.at(top + 16 * i, step), ATile::PITCH);
#pragma unroll
      for (int j = 0; j < WN / 16; j++) {
        wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> column;
        wmma::load_matrix_sync(column, stage.b.at(left + 16 * j, step), BTile::PITCH);
#pragma unroll
        for (int i = 0; i < WM / 16; i++) wmma::mma_sync(sums[i][j], rows[i], column, sums[i][j]);
      }
    }
  }

  float* corner = d + size_t(blockIdx.y * BM + top) * columns + blockIdx.x * BN + left;
#pragma unroll
  for (int i = 0; i < WM / 16; i++)
#pragma unroll
    for (int j = 0; j < WN / 16; j++)
      wmma::store_matrix_sync(corner + 16 * (size_t(i) * columns + j), sums[i][j], columns, wmma::mem_row_major);
}

}  // namespace tiled

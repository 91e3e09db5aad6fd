// A tile of a row-major matrix in shared memory, which a block's threads fill together.
#pragma once
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

template <int ROWS, int COLUMNS, int THREADS>
struct Tile {
  static constexpr int PITCH = COLUMNS + 8;  // 16 bytes of padding put 8 rows on different banks
  static constexpr int CHUNKS = COLUMNS / 8;
  half values[ROWS * PITCH];

  __device__ const half* at(int row, int column) const { return values + row * PITCH + column; }

  __device__ void request(const half* corner, int stride) {
#pragma unroll
    for (int first = 0; first < ROWS * CHUNKS; first += THREADS) {
      const int row = (first + threadIdx.x) / CHUNKS, column = (first + threadIdx.x) % CHUNKS * 8;
      if (ROWS * CHUNKS % THREADS == 0 || row < ROWS)
        __pipeline_memcpy_async(values + row * PITCH + column, corner + size_t(row) * stride + column, 16);
    }
  }
};

// The Hopper GEMM's consumers: warpgroups that multiply the ring's stages with wgmma.
//
// wgmma takes 64 rows of its first operand, X, and 8 to 256 of its second, Y. Each consumer has SLABS such
// slabs of X. X is A, or with SWAP it is B, and the accumulators then hold the tile's transpose.
#pragma once
#include "gemm_ring.cuh"
#include "wgmma.cuh"

template <class Op>
using Sums = typename Op::Acc[Op::SLABS][Op::D_REGISTERS];

// The first of a warp's 16 rows of X in its first slab.
template <class Op>
__device__ __forceinline__ u32 first_x(u32 warp) {
  return warp / 4 * Op::SLABS * 64 + warp % 4 * 16;
}

// The block scales that a thread needs for one stage. They are read before the stage is given back.
template <class Op>
struct BlockScales {
  static constexpr int RUN = Op::N % 128 ? Op::N & -Op::N : 128;  // columns of B that never straddle two blocks
  float x[Op::SLABS][2], y[Op::SWAP ? Op::N / 4 : Op::N / RUN];

  __device__ __forceinline__ BlockScales(const Ring<Op>& ring, const Unit& unit, u32 k_tile, u32 warp) {
    auto read = [](u32 address) {
      float scale;
      asm volatile("ld.shared.f32 %0, [%1];" : "=f"(scale) : "r"(address) : "memory");
      return scale;
    };
    auto of_a = [&](u32 row) { return read(ring.a_scales() + 4 * row); };
    auto of_b = [&](u32 column) { return read(ring.b_scales() + (unit.column % 128 + column) / 128 * 16 + k_tile % 4 * 4); };
#pragma unroll
    for (int slab = 0; slab < Op::SLABS; slab++) {
      const u32 top = first_x<Op>(warp) + 64 * slab;
      x[slab][0] = Op::SWAP ? of_b(top) : of_a(top + pair_row(0));
      x[slab][1] = Op::SWAP ? x[slab][0] : of_a(top + pair_row(1));
    }
#pragma unroll
    for (int i = 0; i < sizeof y / 4; i++) y[i] = Op::SWAP ? of_a(pair_column(i) + i % 2) : of_b(RUN * i);
  }

  __device__ __forceinline__ float of_sum(int slab, int i) const {
    return x[slab][i / 2 % 2] * y[Op::SWAP ? i / 4 * 2 + i % 2 : i / 4 * 8 / RUN];
  }
};

template <class Op>
struct Consumer {
  Ring<Op> ring;
  const u32 warp;

  // Such a consumer leaves the tensor cores, and the power, to the others.
  __device__ __forceinline__ bool is_beyond_edge(const Gemm& gemm, const Unit& unit) const {
    const u32 x = warp / 4 * Op::SLABS * 64;
    return unit.row + (Op::SWAP ? 0 : x) >= unit.product.rows || unit.column + (Op::SWAP ? x : 0) >= gemm.n;
  }

  __device__ __forceinline__ void let_pass(const Unit& unit) {
#pragma unroll 1
    for (u32 done = 0; done < unit.k_tiles; done++, ring.advance()) {
      ring.full().wait(ring.parity);
      __syncwarp();  // a lane that lagged a lap behind would wait for ever
      ring.release();
    }
  }

  template <bool ACROSS>
  static __device__ __forceinline__ u64 operand(u32 address, int step) {
    return ACROSS ? descriptor_across(address) + 128 * step : descriptor(address) + 2 * step;
  }

  // One of the four steps along a stage's K.
  __device__ __forceinline__ void issue(typename Op::Acc* d, int slab, int step, bool accumulate) const {
    const u32 x = (Op::SWAP ? ring.b() : ring.a()) + warp / 4 * Op::SLABS * 64 * 128, y = Op::SWAP ? ring.a() : ring.b();
    Op::issue(d, operand<Op::SWAP ? Op::B_ACROSS : Op::A_ACROSS>(x, step) + slab * (64 * 128 / 16),
              operand<Op::SWAP ? Op::A_ACROSS : Op::B_ACROSS>(y, step), 0, accumulate || step > 0);
  }

  // One stage's wgmmas stay in flight while the next stage's are issued, and while `meanwhile` runs.
  template <class Meanwhile>
  __device__ __forceinline__ void accumulate(Sums<Op>& d, const Unit& unit, Meanwhile meanwhile) {
    // For a block's last LEAD steps the first consumer goes ahead, and then stores while the second multiplies.
    const bool staggers = Op::LEAD > 0 && unit.is_last && unit.k_tiles > Op::LEAD, is_first = warp < 4;
    const u32 yields_at = staggers && !is_first ? unit.k_tiles - Op::LEAD : ~0u;
    Ring<Op> previous = ring;
#pragma unroll 1
    for (u32 done = 0; done < unit.k_tiles; done++, ring.advance()) {
      if (Op::LEAD > 0 && done == yields_at) asm volatile("bar.sync 1, 256;" ::: "memory");
      ring.full().wait(ring.parity);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < 4; step++)
#pragma unroll
        for (int slab = 0; slab < Op::SLABS; slab++) issue(d[slab], slab, step, done > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (done > 0) previous.release();
      previous = ring;
      meanwhile(done);
    }
    if (staggers && is_first) asm volatile("bar.arrive 1, 256;" ::: "memory");
    wgmma_wait<0>();
    pin(d);
    previous.release();
  }

  // The tensor cores add fp8 products with about 14 bits. Here each stage's sum goes into a true f32.
  template <class Scale>
  __device__ __forceinline__ void promote_stage(Sums<Op>& d, Scale scale) const {
    float partial[Op::D_REGISTERS];
#pragma unroll
    for (int slab = 0; slab < Op::SLABS; slab++) {
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < 4; step++) issue(partial, slab, step, false);
      wgmma_commit();
      wgmma_wait<0>();
      pin(partial);
      if (slab == Op::SLABS - 1) ring.release();
#pragma unroll
      for (int i = 0; i < Op::D_REGISTERS; i++) d[slab][i] += scale(slab, i) * partial[i];
      pin(d[slab]);
    }
  }

  __device__ __forceinline__ void accumulate_promoted(Sums<Op>& d, const Unit& unit) {
#pragma unroll
    for (int i = 0; i < Op::SLABS * Op::D_REGISTERS; i++) d[i / Op::D_REGISTERS][i % Op::D_REGISTERS] = 0;
#pragma unroll 1
    for (u32 done = 0; done < unit.k_tiles; done++, ring.advance()) {
      ring.full().wait(ring.parity);
      if constexpr (Op::SCALING == BLOCK) {
        const BlockScales<Op> scales(ring, unit, unit.k_tile(done), warp);
        promote_stage(d, [&](int slab, int i) { return scales.of_sum(slab, i); });
      } else {
        promote_stage(d, [](int, int) { return 1.0f; });
      }
    }
  }
};

// D = A times the transpose of B in bf16, by CUTLASS on Hopper, behind a host function.

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using Element = cutlass::bfloat16_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Hopper = cutlass::arch::Sm90;
using TensorCores = cutlass::arch::OpClassTensorOp;
constexpr int kAlignment = 8;

template <int TileM, int TileN, int ClusterM>
cutlass::Status product(const Element* a, const Element* b, Element* d, int m, int n, int k, cudaStream_t stream) {
  using Tile = cute::Shape<cute::Int<TileM>, cute::Int<TileN>, cute::_64>;
  using Cluster = cute::Shape<cute::Int<ClusterM>, cute::_1, cute::_1>;
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Hopper, TensorCores, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float,
      void, Rows, kAlignment, Element, Rows, kAlignment,
      cutlass::epilogue::TmaWarpSpecializedCooperative>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(typename Epilogue::SharedStorage))>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Hopper, TensorCores, Element, Rows, kAlignment, Element, Columns, kAlignment, float, Tile, Cluster, Stages,
      cutlass::gemm::KernelTmaWarpSpecializedCooperative>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>;

  const auto rows_of = [](int64_t length) { return cute::make_stride(length, cute::_1{}, int64_t(0)); };
  typename Kernel::Arguments arguments{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {m, n, k},
      {a, rows_of(k), b, rows_of(k)},
      {{1.0f, 0.0f}, nullptr, rows_of(n), d, rows_of(n)}};
  cutlass::gemm::device::GemmUniversalAdapter<Kernel> gemm;
  const cutlass::Status status = gemm.can_implement(arguments);
  return status == cutlass::Status::kSuccess ? gemm.run(arguments, nullptr, stream) : status;
}

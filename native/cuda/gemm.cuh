// What the three GEMM kernels share.
#pragma once

#include "cuda/tile.cuh"

namespace heed::cuda {

// The matrix at one place in a view's batch axes.
template <class T>
HEED_INLINE Matrix<T> matrix_of(const View& view, Index batch = 0) {
  const int axis = view.rank - 2;
  return {view.at<T>() + view.offset_of(batch, axis), view.shape[axis], view.shape[axis + 1], view.strides[axis],
          view.strides[axis + 1]};
}

// ReLU and its gradient ride in every epilogue. The smooth activations would hold up a large product's tensor cores
// for longer than the product itself, so they take this pass of their own.
inline bool is_rectifier(const Gemm& k) {
  return k.activation == Function::relu || (k.activation == Function::reluBackward && k.operand);
}
inline void activate(const Gpu& gpu, const Gemm& k) {
  if (k.activation != Function::copy) run(gpu, Map{k.activation, k.c, {k.c, k.operand, {}}, {}});
}

// A product's sums, for the kernels that do not take them as they go.
inline void sum_rows(const Gpu& gpu, const Gemm& k) {
  if (k.sums) run(gpu, sums_of(k));
}

// Each does a product of two matrices, or returns false if it is of a kind, size or alignment for another kernel.
// Hopper's gives the sums too.
bool try_few_rows_gemm(const Gpu& gpu, const Gemm& k);
bool try_hopper_gemm(const Gpu& gpu, const Gemm& k);

}  // namespace heed::cuda

// Batches of matrices so small that packing one would take longer than multiplying it. Bound by the loops themselves.
#include "cpu/kernels/patch.h"
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kSide = 8;

template <class T>
void small_products(const Gemm& g, Index begin, Index end) {
  const int axis = g.c.rank - 2;
  const Index m = g.c.shape[axis], n = g.c.shape[axis + 1], depth = g.a.shape[axis + 1];
  const Index a_down = g.a.strides[axis], a_across = g.a.strides[axis + 1], c_down = g.c.strides[axis];
  const Patch right{depth, n, g.b.strides[axis], g.b.strides[axis + 1]};
  const bool dense = right.across == 1 || n == 1, accumulate = g.accumulate;
  const Index b_down = dense ? right.down : n;
  T packed[kSide * kSide] = {};
  for (Index batch = begin; batch < end; ++batch) {
    const T *a = g.a.at<T>() + g.a.offset_of(batch, axis), *b = g.b.at<T>() + g.b.offset_of(batch, axis);
    T* const c = g.c.at<T>() + g.c.offset_of(batch, axis);
    if (!dense) {
      each_element(right, [&](Index k, Index j) { packed[k * n + j] = b[k * right.down + j * right.across]; });
      b = packed;
    }
    along<T>(n, [=](auto at) HEED_INLINE_LAMBDA {
      for (Index i = 0; i < m; ++i) {
        Vec<T> sum = accumulate ? at(c + i * c_down) : T(0);
        for (Index k = 0; k < depth; ++k) sum += at(b + k * b_down) * a[i * a_down + k * a_across];
        at.set(c + i * c_down, sum);
      }
    });
  }
}

}  // namespace

bool try_small_products(const Gemm& g) {
  const int axis = g.c.rank - 2;
  const Index m = g.c.shape[axis], n = g.c.shape[axis + 1], depth = g.a.shape[axis + 1];
  if (axis == 0 || most(m, most(n, depth)) > kSide || g.bias || g.activation != Function::copy) return false;
  with_real_type(g.c, [&](auto zero) {
    parallel_ranges(g.c.count(axis), m * depth, [&](Index begin, Index end) {
      const FlushSubnormals flush;
      small_products<decltype(zero)>(g, begin, end);
    });
  });
  return true;
}

}  // namespace heed::cpu::HEED_ISA

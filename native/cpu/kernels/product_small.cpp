// Products of which at least two sides are so short that packing would take longer than multiplying: batches of small
// matrices, and long thin ones. A row of c is at most a few vectors. Bound by the loops themselves.
#include "cpu/kernels/patch.h"
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kSide = 8;
constexpr int kChains = 4;    // rows summed at once, so that no multiply-add waits for the one before it
constexpr Index kDeep = 512;  // terms summed before they are added to c, which keeps a long sum accurate

// Rows [top, bottom) of the matrices from `begin` to `end`.
template <class T>
void small_products(const Gemm& g, Index begin, Index end, Index top, Index bottom) {
  const FlushSubnormals flush;
  const int axis = g.c.rank - 2;
  const Index n = g.c.shape[axis + 1], depth = g.a.shape[axis + 1];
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
    for (Index first = 0; first == 0 || first < depth; first += kDeep) {
      along<T>(n, [=](auto at) HEED_INLINE_LAMBDA {
        for (Index i = top; i < bottom; i += kChains) {
          Vec<T> sums[kChains] = {};
          for (Index k = first; k < least(first + kDeep, depth); ++k) {
#pragma GCC unroll 4
            for (int r = 0; r < kChains; ++r) {
              sums[r] += at(b + k * b_down) * a[least(i + r, bottom - 1) * a_down + k * a_across];
            }
          }
#pragma GCC unroll 4
          for (int r = 0; r < kChains; ++r) {
            T* const row = c + least(i + r, bottom - 1) * c_down;
            if (i + r < bottom) at.set(row, accumulate || first > 0 ? at(row) + sums[r] : sums[r]);
          }
        }
      });
    }
  }
}

}  // namespace

bool try_small_products(const Gemm& g) {
  const int axis = g.c.rank - 2;
  const Index batches = g.c.count(axis), m = g.c.shape[axis], n = g.c.shape[axis + 1], depth = g.a.shape[axis + 1];
  if (n > kSide || g.bias || g.activation != Function::copy || g.c.dtype == DType::BFloat16) return false;
  // GEMM is quick where the long side is contiguous, for then its vectors run along that.
  const bool tall = g.a.strides[axis] != 1 || depth == 1;
  const bool deep = (g.b.strides[axis + 1] == 1 || n == 1) && (g.a.strides[axis + 1] != 1 || g.b.strides[axis] != 1);
  if (depth > kSide ? m > kSide || !deep : m > kSide && !tall) return false;
  with_real_type(g.c, [&](auto zero) {
    const auto multiply = small_products<decltype(zero)>;
    if (batches == 1)
      return parallel_ranges(m, depth * (m > kSide), [&](Index top, Index bottom) { multiply(g, 0, 1, top, bottom); });
    parallel_ranges(batches, m * depth, [&](Index begin, Index end) { multiply(g, begin, end, 0, m); });
  });
  return true;
}

}  // namespace heed::cpu::HEED_ISA

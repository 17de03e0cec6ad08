// Sums, maxima and minima over the middle axis of x[outer, n, inner]. Bound by memory.
//
// Terms are combined pairwise, so the error of a sum grows with log n. When the outputs are too few to occupy the
// threads, n is shared out instead and the partial results are combined in a second pass.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kStrip = 512;  // columns at a time: the partial rows fit L1

template <class T, Function F>
struct Reducer {
  static constexpr T kTop = std::is_integral_v<T> ? std::numeric_limits<T>::max() : kInfinity<T>;
  static constexpr T kBottom = std::is_integral_v<T> ? std::numeric_limits<T>::min() : -kInfinity<T>;
  static constexpr T kNeutral = F == Function::add ? 0 : F == Function::maximum ? kBottom : kTop;

  static HEED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return Definition<F>::apply(a, b, a); }

  static Vec<T> contiguous(const T* x, Index n) {
    if (n > 32 * kLanes<T>) {
      const Index half = round_up(n / 2, kLanes<T>);
      return combine(contiguous(x, half), contiguous(x + half, n - half));
    }
    Vec<T> total = kNeutral;
    along<T>(n, [&](auto at) { total = combine(total, at.pad(at(x), kNeutral)); });
    return total;
  }

  // y[width] from n rows of x.
  static void rows(T* y, const T* x, Index stride, Index n, Index width) {
    if (width == 1 && stride == 1) {
      *y = fold(contiguous(x, n), [](Vec<T> a, Vec<T> b) { return combine(a, b); });
    } else if (n > 16) {
      alignas(64) T second[kStrip];
      rows(y, x, stride, n / 2, width);
      rows(second, x + n / 2 * stride, stride, n - n / 2, width);
      along<T>(width, [&](auto at) { at.set(y, combine(at(y), at(second))); });
    } else {
      along<T>(width, [&](auto at) {
        Vec<T> total = kNeutral;
        for (Index r = 0; r < n; ++r) total = combine(total, at(x + r * stride));
        at.set(y, total);
      });
    }
  }

  static void reduce(const View& y, const View& x) {
    const Index n = x.shape[1], inner = x.shape[2], stride = x.strides[1];
    const Index strips = ceil_div(inner, kStrip), outputs = x.shape[0] * strips;
    const Index parts = outputs < thread_count() ? most(1, task_count(n, least(inner, kStrip))) : 1;
    const Scratch<T> partial(parts > 1 ? outputs * parts * kStrip : 0);
    const auto each_strip = [&](Index output, auto f) {
      const Index outer = output / strips, column = output % strips * kStrip;
      f(y.at<T>(outer) + column, x.at<T>(outer) + column, least(kStrip, inner - column));
    };
    parallel_each(outputs * parts, n / parts * least(inner, kStrip), [&](Index task) {
      const Index part = task % parts, begin = n * part / parts, end = n * (part + 1) / parts;
      each_strip(task / parts, [&](T* to, const T* from, Index width) {
        rows(parts > 1 ? partial + task * kStrip : to, from + begin * stride, stride, end - begin, width);
      });
    });
    for (Index output = 0; parts > 1 && output < outputs; ++output) {
      const T* from = partial + output * parts * kStrip;
      each_strip(output, [&](T* to, const T*, Index width) { rows(to, from, kStrip, parts, width); });
    }
  }
};

}  // namespace

void run(const Reduce& k) {
  with_number_type(k.x, [&](auto zero) {
    using T = decltype(zero);
    if (k.kind == Reduce::Kind::Sum) Reducer<T, Function::add>::reduce(k.y, k.x);
    if (k.kind == Reduce::Kind::Max) Reducer<T, Function::maximum>::reduce(k.y, k.x);
    if (k.kind == Reduce::Kind::Min) Reducer<T, Function::minimum>::reduce(k.y, k.x);
  });
}

}  // namespace heed::cpu::HEED_ISA

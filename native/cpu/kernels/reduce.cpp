// Sums, maxima and minima over the middle axis of x[outer, n, inner]. Bound by memory.
//
// Terms are combined pairwise, so the error of a sum grows with log n. The lanes of a vector run along whichever axis
// is long. When the outputs are too few to occupy the threads, n is shared out and a second pass combines the parts.
#include "cpu/kernels/patch.h"
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kStrip = 512;  // columns at a time: the partial rows fit L1
constexpr Index kShort = 16;   // so few terms are combined in a plain loop
constexpr Index kBlock = 128;  // outer elements at a time, where the lanes run along those

// The elements are stored as S, and combined as T.
template <class S, Function F>
struct Reducer {
  using T = std::conditional_t<std::is_same_v<S, int32_t> && F == Function::add, int64_t, Wide<S>>;

  static constexpr T kTop = std::is_integral_v<T> ? std::numeric_limits<T>::max() : kInfinity<T>;
  static constexpr T kBottom = std::is_integral_v<T> ? std::numeric_limits<T>::min() : -kInfinity<T>;
  static constexpr T kNeutral = F == Function::add ? 0 : F == Function::maximum ? kBottom : kTop;

  static HEED_INLINE Vec<T> combine(Vec<T> a, Vec<T> b) { return Definition<F>::apply(a, b, a); }

  template <class Place, class From>
  static HEED_INLINE Vec<T> term(Place at, const From* x) {
    if constexpr (kLoads<T, From>) {
      return at(x);
    } else {
      T wide[kLanes<T>] = {};
      for (Index lane = 0; lane < at.count; ++lane) wide[lane] = x[at.index + lane];
      return load(wide);
    }
  }

  template <class From>
  static T contiguous(const From* x, Index n) {
    if (n <= 128 * kLanes<T>) {
      return fold_row<T>(
          n, kNeutral, [=](auto at) { return term(at, x); }, [](Vec<T> a, Vec<T> b) { return combine(a, b); });
    }
    const Index half = round_up(n / 2, 4 * kLanes<T>);
    return combine(contiguous(x, half), contiguous(x + half, n - half)).raw[0];
  }

  // y[width] from n rows of x.
  template <class From>
  static void rows(T* y, const From* x, Index stride, Index n, Index width) {
    if (width == 1 && stride == 1) return void(*y = contiguous(x, n));
    if (n <= kShort) {
      return along<T>(width, [&](auto at) {
        Vec<T> total = kNeutral;
        for (Index r = 0; r < n; ++r) total = combine(total, term(at, x + r * stride));
        at.set(y, total);
      });
    }
    alignas(64) T second[kStrip];
    Index first = n / 2;
    if (stride == width && width * kShort <= kStrip && n >= 4 * kShort) {  // narrow rows are laid side by side
      first = n / kShort * kShort;
      rows(second, x, kShort * width, n / kShort, kShort * width);
      rows(y, second, width, kShort, width);
    } else {
      rows(y, x, stride, first, width);
    }
    rows(second, x + first * stride, stride, n - first, width);
    along<T>(width, [&](auto at) { at.set(y, combine(at(y), at(second))); });
  }

  static void write(const View& y, Index offset, Index stride, const T* totals, Index count) {
    const Patch patch{1, count, 0, stride};
    if constexpr (kSingle<T>) {
      if (y.dtype == DType::BFloat16) return write_patch(y.at<BFloat16>() + offset, patch, totals, 0);
    }
    write_patch(y.at<Wide<S>>() + offset, patch, totals, 0);
  }

  // For many outer elements and few inner ones.
  static void by_outer(const View& y, const View& x) {
    const Index outer = x.shape[0], n = x.shape[1], inner = x.shape[2];
    const Index block = most(1, least(kBlock, kGrain / most(1, n)));
    parallel_each(ceil_div(outer, block), block * n * inner, [&](Index task) {
      alignas(64) T totals[kBlock], turned[kShort * kBlock + kVectorBytes];
      const Index first = task * block, count = least(block, outer - first);
      for (Index i = 0; i < inner; ++i) {
        if (n <= kShort) {
          read_patch(turned, x.at<S>(first, 0, i), {n, count, x.strides[1], x.strides[0]});
          rows(totals, turned, count, n, count);
        } else {
          for (Index o = 0; o < count; ++o) rows(totals + o, x.at<S>(first + o), x.strides[1], n, 1);
        }
        write(y, first * y.strides[0] + i, y.strides[0], totals, count);
      }
    });
  }

  static void reduce(const View& y, const View& x) {
    const Index n = x.shape[1], inner = x.shape[2], stride = x.strides[1];
    const Index strips = ceil_div(inner, kStrip), outputs = x.shape[0] * strips;
    if (outputs >= most(kShort, thread_count()) && inner <= (n <= kShort ? 4 : 1)) return by_outer(y, x);
    const Index parts = outputs < thread_count() ? most(1, task_count(n, least(inner, kStrip))) : 1;
    const Scratch<T> partial(parts > 1 ? outputs * parts * kStrip : 0);
    const auto column = [&](Index output) { return output % strips * kStrip; };
    const auto width = [&](Index output) { return least(kStrip, inner - column(output)); };
    const auto finish = [&](Index output, const auto* from, Index step, Index count) {
      alignas(64) T totals[kStrip];
      rows(totals, from, step, count, width(output));
      write(y, output / strips * y.strides[0] + column(output), 1, totals, width(output));
    };
    parallel_each(outputs * parts, n / parts * least(inner, kStrip), [&](Index task) {
      const Index output = task / parts, part = task % parts, begin = n * part / parts, end = n * (part + 1) / parts;
      const S* const from = x.at<S>(output / strips, begin, column(output));
      parts > 1 ? rows(partial + task * kStrip, from, stride, end - begin, width(output))
                : finish(output, from, stride, n);
    });
    for (Index output = 0; parts > 1 && output < outputs; ++output) {
      finish(output, partial + output * parts * kStrip, kStrip, parts);
    }
  }
};

}  // namespace

void run(const Reduce& k) {
  with_number_type(k.x, [&](auto zero) {
    using S = decltype(zero);
    if (k.kind == Reduce::Kind::Sum) Reducer<S, Function::add>::reduce(k.y, k.x);
    if (k.kind == Reduce::Kind::Max) Reducer<S, Function::maximum>::reduce(k.y, k.x);
    if (k.kind == Reduce::Kind::Min) Reducer<S, Function::minimum>::reduce(k.y, k.x);
  });
}

}  // namespace heed::cpu::HEED_ISA

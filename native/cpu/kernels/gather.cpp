// Reading by index, and its gradient, adding by index. Bound by memory.
//
// An embedding is the case where the index is broadcast along the last axis, so that whole rows move at once.
#include "cpu/kernels/patch.h"

namespace heed::cpu::HEED_ISA {
namespace {

HEED_INLINE Index checked(Index index, Index limit) {
  if (index < 0 || index >= limit) throw Fault{Fault::Kind::Index, index, limit};
  return index;
}

// Calls f(an element of table[o, n, i], the element of picks[o, j, i] whose index names it) for j in [top, bottom) and
// i in [left, right). If a whole row has one index, calls rows(the same, how many) for it instead.
template <class T, class F, class Rows>
HEED_INLINE void visit(const View& table, const View& picks, const View& index, Index o, Index top, Index bottom,
                       Index left, Index right, F f, Rows rows) {
  T *const from = table.at<T>(o, 0, left), *const to = picks.at<T>(o, 0, left);
  const int32_t* const at = index.at<int32_t>(o, 0, left);
  const Index limit = table.shape[1], width = right - left;
  const Index table_down = table.strides[1], picks_down = picks.strides[1], index_down = index.strides[1];
  const Index table_across = table.strides[2], picks_across = picks.strides[2], index_across = index.strides[2];
  const auto named = [=](Index j, Index i) HEED_INLINE_LAMBDA {
    return from + checked(at[j * index_down + i * index_across], limit) * table_down + i * table_across;
  };
  if (width == 1) {
    for (Index j = top; j < bottom; ++j) f(*named(j, 0), to[j * picks_down]);
  } else if (index_across == 0 && table_across == 1 && picks_across == 1) {
    for (Index j = top; j < bottom; ++j) rows(named(j, 0), to + j * picks_down, width);
  } else {
    for (Index j = top; j < bottom; ++j) {
      for (Index i = 0; i < width; ++i) f(*named(j, i), to[j * picks_down + i * picks_across]);
    }
  }
}

template <class T>
HEED_INLINE void add_to(T& sum, T term) {
  if constexpr (std::is_integral_v<T>) {
    sum = checked_int32(Index(sum) + term);
  } else {
    sum += term;
  }
}

template <class T>
void scatter_add(const ScatterAdd& k) {
  // Tasks own columns, not indices, so repeated indices add up without a race and always in the same order.
  const Index picks = k.x.shape[1], inner = k.x.shape[2];
  const Index columns = most(64, round_up(inner / thread_count(), 64)), strips = ceil_div(inner, columns);
  parallel_each(k.x.shape[0] * strips, picks * least(inner, columns), [&](Index task) {
    const Index o = strips == 1 ? task : task / strips, left = (task - o * strips) * columns;
    visit<T>(
        k.y, k.x, k.index, o, 0, picks, left, least(left + columns, inner), [](T& y, T x) { add_to(y, x); },
        [](T* y, const T* x, Index n) {
          for (Index i = 0; i < n; ++i) add_to(y[i], x[i]);
        });
  });
}

}  // namespace

void run(const Gather& k) {
  const Index picks = k.y.shape[1], inner = k.y.shape[2];
  if (k.y.count() == 0) return;
  with_storage_type(k.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_ranges(k.y.shape[0] * picks, inner, [&](Index begin, Index end) {
      for (Index o = begin / picks; o * picks < end; ++o) {
        visit<T>(
            k.x, k.y, k.index, o, most(0, begin - o * picks), least(picks, end - o * picks), 0, inner,
            [](T x, T& y) { y = x; },
            [](const T* x, T* y, Index n) { with_copier(n * sizeof(T), [=](auto copy) { copy(y, x); }); });
      }
    });
  });
}

void run(const ScatterAdd& k) {
  if (k.x.dtype == DType::Int32) return scatter_add<int32_t>(k);
  with_real_type(k.x, [&](auto zero) { scatter_add<decltype(zero)>(k); });
}

}  // namespace heed::cpu::HEED_ISA

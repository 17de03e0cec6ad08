// Reading by index, and its gradient, adding by index. Bound by memory.
//
// An embedding is the case where the index is broadcast along the last axis, so that whole rows move at once.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

HEED_INLINE Index checked(Index index, Index limit) {
  if (index < 0 || index >= limit) throw Fault{Fault::Kind::Index, index, limit};
  return index;
}

template <class K>
bool moves_rows(const K& k) {
  return k.index.strides[2] == 0 && k.x.strides[2] == 1 && k.y.strides[2] == 1;
}

}  // namespace

void run(const Gather& k) {
  const Index picks = k.y.shape[1], inner = k.y.shape[2], limit = k.x.shape[1];
  if (inner == 0) return;
  with_storage_type(k.x.dtype, [&](auto zero) {
    using T = decltype(zero);
    parallel_each(k.y.shape[0] * picks, inner, [&](Index task) {
      const Index o = task / picks, j = task % picks;
      const auto from = [&](Index i) { return k.x.at<T>(o, checked(*k.index.at<int32_t>(o, j, i), limit), i); };
      if (moves_rows(k)) {
        std::memmove(k.y.at<T>(o, j), from(0), inner * sizeof(T));
      } else {
        for (Index i = 0; i < inner; ++i) *k.y.at<T>(o, j, i) = *from(i);
      }
    });
  });
}

void run(const ScatterAdd& k) {
  // Tasks own columns, not indices, so repeated indices add up without a race and always in the same order.
  constexpr Index kColumns = 64;
  const Index picks = k.x.shape[1], inner = k.x.shape[2], limit = k.y.shape[1], strips = ceil_div(inner, kColumns);
  with_real_type(k.x, [&](auto zero) {
    using T = decltype(zero);
    parallel_each(k.x.shape[0] * strips, picks * least(inner, kColumns), [&](Index task) {
      const Index o = task / strips, first = task % strips * kColumns, count = least(kColumns, inner - first);
      for (Index j = 0; j < picks; ++j) {
        const auto to = [&](Index i) { return k.y.at<T>(o, checked(*k.index.at<int32_t>(o, j, i), limit), i); };
        if (moves_rows(k)) {
          along<T>(count, [y = to(first), x = k.x.at<T>(o, j, first)](auto at) { at.set(y, at(y) + at(x)); });
        } else {
          for (Index i = first; i < first + count; ++i) *to(i) += *k.x.at<T>(o, j, i);
        }
      }
    });
  });
}

}  // namespace heed::cpu::HEED_ISA

// Rotary positions (Su et al., 2021). A token's sines and cosines are computed once, for all its heads. Bound by
// memory.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Each pair (a, b) of one head becomes (a cos − b sin, b cos + a sin).
template <class S, class T>
HEED_INLINE void turn(S* y, const S* x, const T* cosines, const T* sines, Index pairs, bool interleaved) {
  if (interleaved) {  // there is an angle for each element, and the first of a pair's is negated
    along<T>(2 * pairs, [=](auto at) HEED_INLINE_LAMBDA {
      at.set(y, at(x) * at(cosines) + shuffle<Across<1>>(at(x), at(x)) * at(sines));
    });
  } else {
    along<T>(pairs, [=](auto at) HEED_INLINE_LAMBDA {
      const Vec<T> a = at(x), b = at(x + pairs);
      at.set(y, a * at(cosines) - b * at(sines));
      at.set(y + pairs, b * at(cosines) + a * at(sines));
    });
  }
}

template <class S, class T = Wide<S>>
void rotary(const Rotary& k) {
  const int axes = k.positions.rank;
  const Index heads = k.x.shape[axes], width = k.x.shape[axes + 1], pairs = k.pairs();
  const Index angles = k.interleaved ? 2 * pairs : pairs;
  const Scratch<T> frequencies(angles);
  for (Index p = 0; p < pairs; ++p) {
    const T forward = k.frequencies ? *k.frequencies.at<T>(p) : T(::pow(k.base, -double(p) / double(pairs)));
    const T frequency = k.inverse ? -forward : forward;
    frequencies[k.interleaved ? 2 * p + 1 : p] = frequency;
    if (k.interleaved) frequencies[2 * p] = -frequency;
  }
  parallel_ranges(k.positions.count(), heads * width + 8 * angles, [&](Index begin, Index end) {
    const Scratch<T> cosines(angles), sines(angles);
    for (Index token = begin; token < end; ++token) {
      const T position = T(k.positions.at<int32_t>()[k.positions.offset_of(token, axes)]);
      along<T>(angles, [&](auto at) {
        const Vec<T> angle = at(frequencies.get()) * position;
        at.set(cosines.get(), cos(angle)), at.set(sines.get(), sin(angle));
      });
      const S* x = k.x.at<S>() + k.x.offset_of(token, axes);
      S* y = k.y.at<S>() + k.y.offset_of(token, axes);
      for (Index head = 0; head < heads; ++head, x += k.x.strides[axes], y += k.y.strides[axes]) {
        turn<S, T>(y, x, cosines, sines, pairs, k.interleaved);
        for (Index i = 2 * pairs; i < width; ++i) y[i] = x[i];
      }
    }
  });
}

}  // namespace

void run(const Rotary& k) {
  if (k.x.count() > 0) with_stored_type(k.x, [&](auto zero) { rotary<decltype(zero)>(k); });
}

}  // namespace heed::cpu::HEED_ISA

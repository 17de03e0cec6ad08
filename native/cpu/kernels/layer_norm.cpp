// Layer and RMS normalisation of rows, and its gradients. A row is read from memory once and then revisited in L1.
//
// Values are measured from the row's first element, and the variance from the mean, so that a row far from zero loses
// no accuracy. The statistics are that relative mean and the reciprocal of the deviation.
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Each pass ends by waiting for a sum across lanes, so it takes a few rows, whose waits overlap.
template <class S, class T = Wide<S>>
void forward(const LayerNorm& k, Index begin, Index end) {
  const Index n = k.x.shape[1];
  const T *weight = k.weight.at<T>(), *bias = k.bias.at<T>();
  const auto each_row = [&](auto f) HEED_INLINE_LAMBDA {
    for (Index r = begin; r < end; ++r) {
      const S* const x = (k.sum ? k.sum : k.x).at<S>(r);
      f(r, x, k.centred ? convert<T>(x[0]) : 0, *k.statistics.at<T>(r, 0), *k.statistics.at<T>(r, 1));
    }
  };
  for (Index r = begin; k.sum && r < end; ++r) {
    dropout_row(k.sum.at<S>(r), k.x.at<S>(r), k.residual.at<S>(r), k.mask, r, 0, n);
  }
  each_row([&](Index, const S* x, T origin, T& mean, T&) {
    mean = k.centred ? sum_row<T>(n, [=](auto at) { return at(x) - origin; }) / n : 0;
  });
  each_row([&](Index, const S* x, T origin, T mean, T& inverse) {
    const auto centred = [=](auto at) { return at(x) - origin - mean; };
    inverse = T(1 / ::sqrt(sum_row<T>(n, [=](auto at) { return centred(at) * centred(at); }) / n + k.epsilon));
  });
  each_row([&](Index r, const S* x, T origin, T mean, T inverse) {
    along<T>(n, [=, y = k.y.at<S>(r)](auto at) {
      Vec<T> v = (at(x) - origin - mean) * inverse;
      if (weight) v *= at(weight);
      at.set(y, bias ? v + at(bias) : v);
    });
  });
}

// With x̂ the normalised row and g = dy · weight: dx = (g − mean(g) − x̂ · mean(g x̂)) / deviation.
template <class S, class T>
void backward(const LayerNormBackward& k, Index r, T* dweight, T* dbias) {
  const Index n = k.x.shape[1];
  const S *x = k.x.at<S>(r), *dy = k.dy.at<S>(r);
  const T *weight = k.weight.at<T>(), origin = k.centred ? convert<T>(x[0]) : 0;
  const T mean = *k.statistics.at<T>(r, 0), inverse = *k.statistics.at<T>(r, 1);
  const auto normalised = [=](auto at) { return at.pad((at(x) - origin - mean) * inverse, 0); };
  const auto g = [=](auto at) { return weight ? at(dy) * at(weight) : at(dy); };
  Vec<T> sum = T(0), dot = T(0);
  along<T>(n, [&](auto at) {
    const Vec<T> unit = normalised(at), incoming = at(dy), weighted = g(at);
    sum += weighted;
    dot += weighted * unit;
    at.set(dweight, at(dweight) + incoming * unit);
    at.set(dbias, at(dbias) + incoming);
  });
  const T mean_g = k.centred ? sum_of(sum) / n : 0, mean_dot = sum_of(dot) / n;
  S* const dx = k.dx.at<S>(r);
  along<T>(n, [=, accumulate = k.accumulate](auto at) {
    const Vec<T> slope = (g(at) - mean_g - normalised(at) * mean_dot) * inverse;
    at.set(dx, accumulate ? at(dx) + slope : slope);
  });
  if (k.dropped) dropout_row<S>(k.dropped.at<S>(r), dx, nullptr, k.mask, r, 0, n);
}

template <class S, class T = Wide<S>>
void backward(const LayerNormBackward& k) {
  // Each task sums dweight and dbias over its own rows. The order in which those sums are added up is fixed.
  const Index rows = k.x.shape[0], n = k.x.shape[1], tasks = task_count(rows, 4 * n), stride = round_up(n, 16);
  const Scratch<T> partial(2 * tasks * stride);
  parallel(tasks, [&](Index task) {
    T* const sums = partial + 2 * task * stride;
    clear(sums, 2 * stride);
    for (Index r = rows * task / tasks; r < rows * (task + 1) / tasks; ++r) backward<S>(k, r, sums, sums + stride);
  });
  const auto total = [&](T* to, const T* from) {
    along<T>(to ? n : 0, [&](auto at) {
      Vec<T> sum = T(0);
      for (Index task = 0; task < tasks; ++task) sum += at(from + 2 * task * stride);
      at.set(to, sum);
    });
  };
  total(k.dweight.at<T>(), partial);
  total(k.dbias.at<T>(), partial + stride);
}

}  // namespace

void run(const LayerNorm& k) {
  if (k.x.shape[1] == 0) return;
  with_stored_type(k.x, [&](auto zero) {
    parallel_ranges(k.x.shape[0], 3 * k.x.shape[1], [&](Index begin, Index end) {
      const Index rows = ceil_div(2048, k.x.shape[1]);  // with their residuals and results, these fit L1
      for (Index r = begin; r < end; r += rows) forward<decltype(zero)>(k, r, least(end, r + rows));
    });
  });
}

void run(const LayerNormBackward& k) {
  if (k.x.shape[1] == 0) return;
  with_stored_type(k.x, [&](auto zero) { backward<decltype(zero)>(k); });
}

}  // namespace heed::cpu::HEED_ISA

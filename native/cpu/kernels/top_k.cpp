// The indices of the k largest elements of each row, and their log-softmax.
//
// An element and its index make one integer key. Those that clear a bar are collected, and whenever there are twice too
// many, the bar rises to the k-th of them. Vector comparisons skip the stretches in which none can clear it.
#include <algorithm>

#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Smaller for an element that comes earlier in the result.
template <class T>
struct Key {
  using Order = std::make_unsigned_t<Bits<T>>;
  using Whole = std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>;
  static constexpr int kBytes = sizeof(T) + 4;

  Whole bits;

  static HEED_INLINE Key of(T value, uint32_t index) {
    constexpr Order kTop = Order(1) << (8 * sizeof(T) - 1);
    const Order raw = bit_cast<Order>(T(value + 0));  // which makes −0 into 0
    const Order flips = std::is_integral_v<T> ? kTop : (Bits<T>(raw) >> (8 * sizeof(T) - 1)) | kTop;
    return {Whole(value != value ? 0 : Order(~(raw ^ flips))) << 32 | index};
  }
  int32_t index() const { return int32_t(bits); }
  uint8_t byte(int which) const { return uint8_t(bits >> 8 * which); }
  bool operator<(Key other) const { return bits < other.bits; }
};

// Returns where the sorted keys are: in `keys`, or in `spare`, which is as long. Many are sorted a byte at a time.
template <class K>
K* sorted(K* keys, K* spare, Index n) {
  if (n < 128) return std::sort(keys, keys + n), keys;
  const bool by_index = std::is_sorted(keys, keys + n, [](K a, K b) { return a.index() < b.index(); });
  for (int which = by_index ? 4 : 0; which < K::kBytes; ++which) {
    uint32_t starts[256] = {};
    for (Index i = 0; i < n; ++i) ++starts[keys[i].byte(which)];
    if (starts[keys->byte(which)] == n) continue;
    for (uint32_t digit = 0, total = 0; digit < 256; ++digit) total += std::exchange(starts[digit], total);
    for (Index i = 0; i < n; ++i) spare[starts[keys[i].byte(which)]++] = keys[i];
    std::swap(keys, spare);
  }
  return keys;
}

template <class S, class T = Wide<S>>
class Selection {
 public:
  Selection(Index k, Index n) : k_(k), n_(n), enough_(least(n, 2 * k + kStretch)), keys_(enough_ + kStretch + k) {}

  const Key<T>* of(const S* x) const {
    Key<T>* const keys = keys_;
    if (n_ <= least(kShort, 8 * k_)) return by_counting(x);
    T floor = first_floor(x);
    Key<T> bar = Key<T>::of(floor, UINT32_MAX);
    Index count = 0;
    bool met = false;  // whether k elements have reached the floor, so that a later equal is of no use
    for (Index first = 0; first < n_; first += kStretch) {
      if (first + kStretch <= n_ && !may_clear(x + first, floor, met)) continue;
      for (Index i = first; i < least(first + kStretch, n_); ++i) {
        keys[count] = Key<T>::of(convert<T>(x[i]), uint32_t(i));
        count += keys[count] < bar;
      }
      if (count < enough_ || first + kStretch >= n_) continue;
      std::nth_element(keys, keys + k_ - 1, keys + count);
      count = k_, bar = keys[k_ - 1], floor = convert<T>(x[bar.index()]), met = true;
    }
    if (k_ == 1) return std::min_element(keys, keys + count);
    std::nth_element(keys, keys + k_, keys + count);
    return sorted(keys, keys + k_, k_);
  }

 private:
  static constexpr Index kStretch = 4 * kLanes<T>;
  static constexpr T kLowest = std::is_integral_v<T> ? std::numeric_limits<T>::min() : -kInfinity<T>;

  static constexpr Index kShort = 16;

  // In a short row, an element's place is the number that come before it, which takes no branch to find.
  const Key<T>* by_counting(const S* x) const {
    Key<T> row[kShort];
    for (Index i = 0; i < n_; ++i) row[i] = Key<T>::of(convert<T>(x[i]), uint32_t(i));
    for (Index i = 0; i < n_; ++i)
      keys_[std::count_if(row, row + n_, [&](Key<T> key) { return key < row[i]; })] = row[i];
    return keys_;
  }

  // A value that k elements reach: the k-th of the maxima of every kStretch-th element.
  T first_floor(const S* x) const {
    if (k_ > kStretch / 2 || n_ < 2 * kStretch) return kLowest;
    Vec<T> tops[4] = {kLowest, kLowest, kLowest, kLowest};
    for (Index first = 0; first + kStretch <= n_; first += kStretch) {
      for (int v = 0; v < 4; ++v) tops[v] = max(load(x + first + v * kLanes<T>), tops[v]);
    }
    if (k_ == 1) return max_of(max(max(tops[0], tops[1]), max(tops[2], tops[3])));
    T maxima[kStretch];
    std::memcpy(maxima, tops, sizeof maxima);
    std::nth_element(maxima, maxima + k_ - 1, maxima + kStretch, [](T a, T b) { return a > b; });
    return maxima[k_ - 1];
  }

  static HEED_INLINE bool may_clear(const S* x, T floor, bool met) {
    typename Vec<T>::Mask short_of = ~typename Vec<T>::Mask{};
    for (int v = 0; v < 4; ++v) short_of &= met ? load(x + v * kLanes<T>) <= floor : load(x + v * kLanes<T>) < floor;
    return any(~short_of);
  }

  const Index k_, n_, enough_;
  const Scratch<Key<T>> keys_;
};

template <class S, class T>
void log_probabilities(T* y, const int32_t* indices, Index k, const S* x, Index n) {
  const T top = convert<T>(x[indices[0]]), shift = top == -kInfinity<T> ? 0 : top;
  const T sum = sum_exp<T>(nullptr, x, n, shift), log_sum = sum == 0 ? 0 : T(::log(double(sum)));
  for (Index i = 0; i < k; ++i) y[i] = convert<T>(x[indices[i]]) - shift - log_sum;
}

}  // namespace

void run(const TopK& k) {
  const Index count = k.indices.shape[1], n = k.x.shape[1];
  if (count == 0) return;
  with_number_type(k.x, [&](auto zero) {
    using S = decltype(zero);
    parallel_ranges(k.x.shape[0], n + 16 * count, [&](Index begin, Index end) {
      const Selection<S> selection(count, n);
      for (Index r = begin; r < end; ++r) {
        int32_t* const indices = k.indices.at<int32_t>(r);
        const auto* const keys = selection.of(k.x.at<S>(r));
        for (Index i = 0; i < count; ++i) indices[i] = keys[i].index();
        if constexpr (!std::is_integral_v<S>) {
          if (k.log_probabilities)
            log_probabilities(k.log_probabilities.at<Wide<S>>(r), indices, count, k.x.at<S>(r), n);
        }
      }
    });
  });
}

}  // namespace heed::cpu::HEED_ISA

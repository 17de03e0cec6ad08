// The indices of the k largest elements of each row, and their log-softmax.
//
// For a beam's few, a team reads its row once, and each member finds its own largest. The team takes the best of those
// k times over, and only the winner's elements are searched again. Bound by memory. For many, the row is sorted by
// merging, in log n passes that spread over the whole GPU.
#include "cuda/sweep.cuh"

namespace heed::cuda {
namespace {

constexpr Index kFew = 64;

using Key = unsigned long long;

// A number that is larger for an element that comes earlier in the result, and never 0 or all ones. An int32 is given
// as the float with its bits.
HEED_DEVICE Key key_of(float value, int i, bool whole) {
  const uint32_t bits = bit_cast<uint32_t>(whole ? value : value + 0.f);  // which makes −0 into 0
  const uint32_t order = whole ? bits ^ 0x80000000 : value != value ? ~0u : bits ^ (int32_t(bits) >> 31 | 0x80000000);
  return Key(order) << 32 | uint32_t(INT32_MAX - i);
}

template <class T>
HEED_DEVICE void select(int32_t* indices, int count, const Sweep<T>& sweep, Row x, bool whole) {
  Key best = 0, last = ~Key(0);
  // Raises `top` to the largest key below `last`.
  const auto search = [&](Key& top, bool first) {
    return [&, first](auto at) {
      const auto values = at(x);
#pragma unroll
      for (int e = 0; e < int(sizeof values / sizeof(float)); ++e) {
        const Key key = key_of(values[e], int(at.i) + e, whole);
        if ((first || key < last) && key > top) top = key;
      }
    };
  };
  sweep.each(search(best, true));
  for (int rank = 0; rank < count; ++rank) {
    last = Team::all(best, Larger{});
    if (Team::leads()) indices[rank] = INT32_MAX - int32_t(last);
    const int winner = across_lanes(best == last ? int(threadIdx.x) : -1, Larger{});
    if (winner < 0 || rank + 1 == count) continue;
    Key next = 0;
    sweep.each_of(winner, threadIdx.x % 32, 32, search(next, false));
    next = across_lanes(next, Larger{});
    if (best == last) best = next;
  }
}

// For many, the indices are already there.
template <class T>
__global__ void __launch_bounds__(Team::kMostThreads, kSweepingBlocks<T>) top_k_kernel(HEED_PARAMETER TopK k) {
  const Index count = k.indices.shape[1];
  for (const Index r : Team::rows(k.x.shape[0])) {
    Row x(k.x, r, T{});
    int32_t* const indices = k.indices.at<int32_t>(r);
    const Sweep<T> sweep(k.x.shape[1], x);
    sweep.hold(x);
    if (count <= kFew) select(indices, int(count), sweep, x, x.wide && k.x.dtype == DType::Int32);
    if (!k.log_probabilities) continue;
    Team::barrier();  // the indices have been written
    const float top = x[indices[0]], shift = top == -INFINITY ? 0 : top;
    const float sum = sweep.sum([&](auto at) { return fast_exp(at(x) - shift); }), log_sum = sum == 0 ? 0 : logf(sum);
    for (const Index i : Team::columns(count)) Row(k.log_probabilities, r).set(i, x[indices[i]] - shift - log_sum);
  }
}

// Merges sorted runs of `width` keys in pairs: each key counts those of the other run that beat it. The first pass has
// no `from`, and reads x. The last has no `to`, and writes the indices.
__global__ void merge_kernel(HEED_PARAMETER TopK k, const Key* from, Key* to, Index width) {
  const Index n = k.x.shape[1];
  for (const Index at : each_thread(k.x.shape[0] * n)) {
    const Index r = at / n, i = at - r * n, other = (i ^ width) & -width;
    const auto key = [&](Index j) {
      return from ? from[r * n + j] : key_of(Row(k.x, r)[j], int(j), k.x.dtype == DType::Int32);
    };
    const Key own = key(i);
    Index low = other;
    for (Index high = least(other + width, n); low < high;) {
      const Index middle = (low + high) / 2;
      key(middle) > own ? low = middle + 1 : high = middle;
    }
    const Index rank = (i & ~width) + low - other;
    if (to) to[r * n + rank] = own;
    if (!to && rank < k.indices.shape[1]) *k.indices.at<int32_t>(r, rank) = INT32_MAX - int32_t(own);
  }
}

void sort(const Gpu& gpu, const TopK& k) {
  const Temporary keys(gpu, DType::Float64, {2, k.x.count()});
  const Key* from = nullptr;
  for (Index width = 1, pass = 0; width < k.x.shape[1]; width *= 2, ++pass) {
    Key* const to = 2 * width < k.x.shape[1] ? keys.at<Key>(pass % 2) : nullptr;
    gpu.launch_each(merge_kernel, k.x.count(), k, from, to, width);
    from = to;
  }
}

}  // namespace

void run(const Gpu& gpu, const TopK& k) {
  const Index count = k.indices.shape[1];
  if (count > kFew) sort(gpu, k);
  if (count == 0 || (count > kFew && !k.log_probabilities)) return;
  launch_sweep(
      gpu, {k.x}, 1, [](auto type) { return top_k_kernel<decltype(type)>; }, k);
}

}  // namespace heed::cuda

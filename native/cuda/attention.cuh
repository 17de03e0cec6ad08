// What the attention kernels share: finding a head, turning a warp's products into scores, and the running softmax.
//
// There are three kinds, and a call goes to the first that takes it: attention_short_*.cu for sentences,
// hopper/attention_*.cu, and the general ones. All save the same statistics, so any backward can follow any forward.
//
// In the general kernels a block takes 64 queries and 64 keys at a time, with 16 queries to a warp. A wider head than
// their tiles is taken in chunks: the scores sum over them all, and each block writes one chunk of the result.
#pragma once

#include "cuda/tile.cuh"

namespace heed::cuda {

constexpr int kTileLength = 64;
constexpr float kLog2E = 1.44269504f;

HEED_DEVICE float fast_exp(float x) { return fast_exp2(x * kLog2E); }

// Each launches the call, or returns false if its kernels cannot take it.
bool try_short_attention(const Gpu& gpu, const Attention& k);
bool try_short_attention(const Gpu& gpu, const AttentionBackward& b);
bool try_hopper_attention(const Gpu& gpu, const Attention& k);
bool try_hopper_attention(const Gpu& gpu, const AttentionBackward& b);

// Whether an operand is bfloat16, and its rows are at most `width` long and can be moved 16 bytes at a time.
inline bool has_aligned_rows(const View& view, Index width) {
  bool aligned = view.strides[3] == 1 && view.shape[3] % 8 == 0 && reinterpret_cast<uintptr_t>(view.data) % 16 == 0;
  // The step between rows counts even if there is one row, since a tile's loads point at the rows after it.
  for (int axis = 0; axis < 3; ++axis) aligned &= view.strides[axis] % 8 == 0 || (axis < 2 && view.shape[axis] == 1);
  return aligned && view.dtype == DType::BFloat16 && view.shape[3] <= width && view.count() > 0;
}
inline bool has_aligned_rows(const Attention& k, Index width) {
  return has_aligned_rows(k.q, width) && has_aligned_rows(k.k, width) && has_aligned_rows(k.v, width) &&
         has_aligned_rows(k.y, width) && k.statistics.dtype == DType::Float32;
}
inline bool has_aligned_rows(const AttentionBackward& b, Index width) {
  return has_aligned_rows(b.forward, width) && has_aligned_rows(b.dy, width) && has_aligned_rows(b.dq, width) &&
         has_aligned_rows(b.dk, width) && has_aligned_rows(b.dv, width);
}

// Checks the offsets and key lengths on the device, and zeroes the rows of packed outputs that are in no sentence.
// `by_query` is shaped like q, and the other two, which may be absent, like k.
void prepare_sentences(const Gpu& gpu, const Attention& k, const View& by_query, const View& by_key,
                       const View& by_key_too);

HEED_INLINE Index sentence_count(const Attention& k) {
  return k.query_offsets ? k.query_offsets.shape[0] - 1 : k.q.shape[0];
}

HEED_INLINE Index most_queries(const Attention& k) { return least(k.max_queries, k.q.shape[2]); }
HEED_INLINE Index most_keys(const Attention& k) { return least(k.max_keys, k.k.shape[2]); }

// Calls f(element, width) with the element type and the tile width to run a call with.
template <class F>
void with_tile_type(const Attention& k, F f) {
  if (k.q.dtype != DType::BFloat16 || k.k.dtype != DType::BFloat16 || k.v.dtype != DType::BFloat16) {
    f(float{}, std::integral_constant<int, 64>{});
  } else if (most(k.q.shape[3], k.v.shape[3]) <= 64) {
    f(BFloat16{}, std::integral_constant<int, 64>{});
  } else {
    f(BFloat16{}, std::integral_constant<int, 128>{});
  }
}

struct Span {
  int begin, end;
};

// Where one sentence lies in the operands. One whose offsets or length are faulty is empty.
struct Sentence {
  Index number;
  int first_query = 0, queries = 0, first_key = 0, keys = 0, live_keys = 0;

  HEED_DEVICE Sentence(const Attention& k, Index s, FaultRecord* faults = nullptr) : number(s) {
    queries = int(k.q.shape[2]), keys = int(k.k.shape[2]);
    if (k.query_offsets) {
      locate(k.query_offsets, k.max_queries, first_query, queries, faults);
      locate(k.key_offsets, k.max_keys, first_key, keys, faults);
    }
    live_keys = k.key_lengths ? *k.key_lengths.at<int32_t>(s) : keys;
    if (live_keys >= 0 && live_keys <= keys) return;
    if (faults) faults->raise(Fault::Kind::KeyLength, live_keys, keys);
    live_keys = 0;
  }

  // Where a head's row starts in an operand shaped like q, or like k.
  HEED_DEVICE Index query_row(const Attention& k, const View& view, Index head, Index row) const {
    return (k.query_offsets ? 0 : number) * view.strides[0] + head * view.strides[1] +
           (first_query + row) * view.strides[2];
  }
  HEED_DEVICE Index key_row(const Attention& k, const View& view, Index head, Index row) const {
    return query_row(k, view, head, row + first_key - first_query);
  }

  // Or like the mask, which each packed sentence reads from its corner.
  HEED_DEVICE Index mask_row(const Attention& k, const View& view, Index head, Index row) const {
    return query_row(k, view, head, row - first_query);
  }

  template <class T>
  HEED_DEVICE Matrix<T> query_rows(const Attention& k, const View& view, Index head) const {
    return {view.at<T>() + query_row(k, view, head, 0), queries, view.shape[3], view.strides[2], view.strides[3]};
  }
  template <class T>
  HEED_DEVICE Matrix<T> key_rows(const Attention& k, const View& view, Index head) const {
    return {view.at<T>() + key_row(k, view, head, 0), live_keys, view.shape[3], view.strides[2], view.strides[3]};
  }

  // The same for a gradient, which has rows for the padding too.
  HEED_DEVICE Matrix<BFloat16> all_key_rows(const Attention& k, const View& view, Index head) const {
    return {view.at<BFloat16>() + key_row(k, view, head, 0), keys, view.shape[3], view.strides[2], view.strides[3]};
  }

  // How many keys a query sees, but for a window. Causal attention is aligned at the end.
  HEED_DEVICE int visible_keys(const Attention& k, int query) const {
    return k.causal ? max(0, min(live_keys, query - queries + keys + 1)) : live_keys;
  }
  // How many are seen by any of `count` queries from `query` on.
  HEED_DEVICE int visible_keys(const Attention& k, int query, int count) const {
    return visible_keys(k, min(query + count, queries) - 1);
  }
  // The first query that sees a live key.
  HEED_DEVICE int first_to_see(const Attention& k, int key) const {
    return k.causal ? max(0, key - keys + queries) : 0;
  }

  // The keys that are seen, window and all, by any of `count` queries from `query` on. They start at a multiple of 32,
  // as a draw of dropout does.
  HEED_DEVICE Span keys_seen(const Attention& k, int query, int count) const {
    const int end = visible_keys(k, query, count), window = int(k.window), lag = keys - queries;
    if (!window) return {0, end};
    return {max(0, query + lag - window + 1) & -32, min(end, min(query + count, queries) - 1 + lag + window)};
  }
  // The queries that see any of `count` keys from `key` on.
  HEED_DEVICE Span queries_seeing(const Attention& k, int key, int count) const {
    const int begin = first_to_see(k, key), window = int(k.window), lag = keys - queries;
    if (!window) return {begin, queries};
    return {max(begin, key - lag - window + 1), min(queries, min(key + count, keys) - 1 - lag + window)};
  }

 private:
  // `length` comes in as the number of rows that there are.
  HEED_DEVICE void locate(const View& offsets, Index longest, int& first, int& length, FaultRecord* faults) const {
    const int rows = length, begin = *offsets.at<int32_t>(number), end = *offsets.at<int32_t>(number + 1);
    const bool bad_begin = begin < 0 || begin > rows, bad = bad_begin || end < begin || end > rows;
    if (faults && bad) faults->raise(Fault::Kind::Offset, bad_begin ? begin : end, rows);
    if (faults && !bad && end - begin > longest) faults->raise(Fault::Kind::SentenceLength, end - begin, longest);
    first = bad ? 0 : begin;
    length = bad || end - begin > longest ? 0 : end - begin;
  }
};

// The dropout of the weights, with its constants worked out by the host.
struct WeightDropper {
  Stream stream;
  uint32_t threshold;
  float scale;
  bool active;

  explicit WeightDropper(const DropoutMask& mask)
      : stream(mask.stream), threshold(mask.threshold()), scale(float(mask.scale())), active(mask) {}

  // A kernel calls this once, before it draws.
  HEED_DEVICE WeightDropper resolved() const {
    WeightDropper ready = *this;
    const Stream found = stream.resolved();
    ready.stream = {found.seed, found.call};
    return ready;
  }

  static HEED_DEVICE Index row(const Attention& k, const Sentence& sentence, Index head, int query) {
    return (sentence.number * k.q.shape[1] + head) * k.max_queries + query;
  }

  // Calls f(w, e, kept) for each key 8w + 2t + e that draw t serves, among the 32 keys from `key` on.
  template <class F>
  HEED_DEVICE void draw(Index row, int key, int t, F f) const {
    uint32_t words[4];
    philox<uint32_t>(stream, uint32_t(key) / 8 + t, uint32_t(row), uint32_t(row >> 32), words);
#pragma unroll
    for (int w = 0; w < 4; ++w) f(w, 0, (words[w] & 0xffff) >= threshold), f(w, 1, words[w] >> 16 >= threshold);
  }
};

// A warp's 16 queries from `query` on, against some keys from `key` on, which is a multiple of 32.
struct Patch {
  const Attention& k;
  const Sentence& sentence;
  Index head;
  int query, key;

  // How many columns a thread's row i may attend to, counted from the thread's first.
  HEED_DEVICE int visible(int i) const {
    const int row = query + Sums<16, 8>::row(i);
    return (row < sentence.queries ? sentence.visible_keys(k, row) : 0) - key - Sums<16, 8>::column(0);
  }

  // Puts −∞ past the ends of the sentence, and after the query if attention is causal.
  template <int Keys>
  HEED_DEVICE void hide(Sums<16, Keys>& s) const {
    const int ends[2] = {visible(0), visible(1)};
    s.each_pair([&](int i, int j, float& x, float& y) {
      x = 8 * j < ends[i] ? x : -INFINITY, y = 8 * j + 1 < ends[i] ? y : -INFINITY;
    });
  }

  // And outside a window.
  template <int Keys>
  HEED_DEVICE void hide_distant(Sums<16, Keys>& s) const {
    const int window = int(k.window), own = query + sentence.keys - sentence.queries - key - s.column(0);
    if (!window) return;
    s.each_pair([&](int i, int j, float& x, float& y) {
      const int back = own + s.row(i) - 8 * j;
      x = abs(back) < window ? x : -INFINITY, y = abs(back - 1) < window ? y : -INFINITY;
    });
  }

  // The products Q Kᵀ become scores by scale, cap, conceal and hide_distant, in that order. The short kernels have
  // registers for the first and third alone.
  template <int Keys>
  HEED_DEVICE void scale(Sums<16, Keys>& s) const {
    const float scale = float(k.scale);
    s.each_pair([&](int, int, float& x, float& y) { x = __fmul_rn(x, scale), y = __fmul_rn(y, scale); });
  }

  template <int Keys>
  HEED_DEVICE void cap(Sums<16, Keys>& s) const {
    const float cap = float(k.softcap), inverse = fast_reciprocal(cap);
    if (cap == 0) return;
    s.each_pair([&](int, int, float& x, float& y) {
      x = __fmul_rn(cap, tanhf(x * inverse)), y = __fmul_rn(cap, tanhf(y * inverse));
    });
  }

  // Hides, and applies the mask.
  template <int Keys>
  HEED_DEVICE void conceal(Sums<16, Keys>& s) const {
    hide(s);
    if (!k.mask) return;
    if (k.mask.dtype == DType::Bool) return mask<Bool>(s);
    k.mask.dtype == DType::Float32 ? mask<float>(s) : mask<BFloat16>(s);
  }

  // With its type known, a row of the mask is read with no branch, so the loads do not wait for each other.
  template <class T, int Keys>
  HEED_DEVICE void mask(Sums<16, Keys>& s) const {
    const Index step = k.mask.strides[3];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const T* at = k.mask.at<T>() + sentence.mask_row(k, k.mask, head, query + s.row(i)) + (key + s.column(0)) * step;
      const int end = visible(i);
#pragma unroll
      for (int j = 0; j < Keys / 4; at += j++ % 2 ? 7 * step : step) {
        const T value = j / 2 * 8 + j % 2 < end ? *at : T{};
        float& x = s.pair(i, j / 2)[j % 2];
        if constexpr (std::is_same_v<T, Bool>) {
          x = value ? x : -INFINITY;
        } else {
          x += convert<float>(value);
        }
      }
    }
  }

  // Multiplies by dropout's factors.
  template <int Keys>
  HEED_DEVICE void drop(const WeightDropper& dropper, Sums<16, Keys>& p) const {
    draw(dropper, p, [&](float& x, bool kept) { x *= kept ? dropper.scale : 0; });
  }

  // Under dropout, calls f(weight, kept). One draw serves the eight elements that a thread has in 32 columns of a row.
  template <int Keys, class F>
  HEED_DEVICE void draw(const WeightDropper& dropper, Sums<16, Keys>& p, F f) const {
    if (!dropper.active) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Index row = WeightDropper::row(k, sentence, head, query + p.row(i));
#pragma unroll
      for (int group = 0; group < Keys / 32; ++group) {
        dropper.draw(row, key + 32 * group, threadIdx.x % 4,
                     [&](int w, int e, bool kept) { f(p.pair(i, 4 * group + w)[e], kept); });
      }
    }
  }
};

// The running softmax of the two rows that a thread has a share in.
struct Running {
  float top[2] = {-INFINITY, -INFINITY}, sum[2] = {};

  // Turns scores into exp(score − maximum so far), and shrinks y and the sums by as much as that maximum has risen.
  template <int Keys, int Width>
  HEED_DEVICE void update(Sums<16, Keys>& s, Sums<16, Width>& y) {
    float next[2] = {top[0], top[1]}, shift[2], rescale[2];
    s.each_pair([&](int i, int, float a, float b) { next[i] = fmaxf(next[i], fmaxf(a, b)); });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      next[i] = across_lanes<4>(next[i], Larger{});
      shift[i] = next[i] == -INFINITY ? 0 : next[i];
      rescale[i] = fast_exp(top[i] - shift[i]);
      top[i] = next[i], sum[i] *= rescale[i];
    }
    s.each_pair([&](int i, int, float& a, float& b) {
      a = fast_exp(a - shift[i]), b = fast_exp(b - shift[i]);
      sum[i] += a + b;
    });
    y.each_pair([&](int i, int, float& a, float& b) { a *= rescale[i], b *= rescale[i]; });
  }

  // Divides y by the sums, and saves the statistics of the warp's queries from `query` on.
  template <int Width>
  HEED_DEVICE void finish(const Attention& k, const Sentence& sentence, Index head, int query, Sums<16, Width>& y,
                          bool save = true) const {
    float inverse[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total = across_lanes<4>(sum[i], Plus{});
      inverse[i] = total == 0 ? 0 : fast_reciprocal(total);
      if (!save || threadIdx.x % 4 > 0 || query + y.row(i) >= sentence.queries) continue;
      const Index at = sentence.query_row(k, k.statistics, head, query + y.row(i));
      put(k.statistics, at, total == 0 ? 0 : top[i]);
      put(k.statistics, at + k.statistics.strides[3], inverse[i]);
    }
    y.each_pair([&](int i, int, float& a, float& b) {
      a = inverse[i] == 0 ? 0 : a * inverse[i], b = inverse[i] == 0 ? 0 : b * inverse[i];
    });
  }
};

// Writes a warp's sums to `rows` rows of a view with dense rows, from the element `corner` of column `column` on.
template <int Columns>
HEED_DEVICE void put_sums(const View& view, Index corner, int rows, Index column, Sums<16, Columns>& sums) {
  const Index columns = view.shape[3] - column;
  sums.each_pair([&](int i, int j, float x, float y) {
    if (sums.row(i) >= rows || sums.column(j) >= columns) return;
    put_pair(view, corner + sums.row(i) * view.strides[2] + column + sums.column(j), x, y,
             sums.column(j) + 1 < columns);
  });
}

// How much of an extent falls in the tile that starts at `first`.
HEED_DEVICE int part_of(Index extent, Index first, int tile) { return int(most(0, least(extent - first, tile))); }

}  // namespace heed::cuda

// What attention's forward and backward kernels share: finding a head, and turning a warp's products into scores.
//
// A block takes 64 queries and 64 keys at a time, with 16 queries to a warp. A head that is wider than the kernel's
// tiles is taken in chunks: the scores sum over them all, and each block writes one chunk of the result.
#pragma once

#include "cuda/tile.cuh"

namespace heed::cuda {

constexpr int kTileLength = 64;

// Checks the offsets and key lengths on the device, and zeroes the rows of packed outputs that are in no sentence.
// `by_query` is shaped like q, and the other two, which may be absent, like k.
void prepare_sentences(const Gpu& gpu, const Attention& k, const View& by_query, const View& by_key,
                       const View& by_key_too);

HEED_INLINE Index sentence_count(const Attention& k) {
  return k.query_offsets ? k.query_offsets.shape[0] - 1 : k.q.shape[0];
}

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

  template <class T>
  HEED_DEVICE Matrix<T> query_rows(const Attention& k, const View& view, Index head) const {
    return {view.at<T>() + query_row(k, view, head, 0), queries, view.shape[3], view.strides[2], view.strides[3]};
  }
  template <class T>
  HEED_DEVICE Matrix<T> key_rows(const Attention& k, const View& view, Index head) const {
    return {view.at<T>() + key_row(k, view, head, 0), live_keys, view.shape[3], view.strides[2], view.strides[3]};
  }

  // How many keys a query sees. Causal attention is aligned at the end.
  HEED_DEVICE int visible_keys(const Attention& k, int query) const {
    return k.causal ? max(0, min(live_keys, query - queries + keys + 1)) : live_keys;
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

// A warp's 16 queries from `query` on, against some keys from `key` on, which is a multiple of 32.
struct Patch {
  const Attention& k;
  const Sentence& sentence;
  Index head;
  int query, key;

  // Turns the products Q Kᵀ into scores: scaled, with the mask applied, and −∞ wherever a query may not attend.
  template <int Keys>
  HEED_DEVICE void score(Sums<16, Keys>& s) const {
    const float scale = float(k.scale);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = query + s.row(i), visible = row < sentence.queries ? sentence.visible_keys(k, row) - key : 0;
#pragma unroll
      for (int j = 0; j < Keys / 4; ++j) {
        float& x = s.pair(i, j / 2)[j % 2];
        x = s.column(j / 2) + j % 2 < visible ? __fmul_rn(x, scale) : -INFINITY;
      }
      if (!k.mask) continue;
      const Index first = sentence.query_row(k, k.mask, head, row) + key * k.mask.strides[3];
#pragma unroll
      for (int j = 0; j < Keys / 4; ++j) {
        const int column = s.column(j / 2) + j % 2;
        if (column >= visible) continue;
        float& x = s.pair(i, j / 2)[j % 2];
        const Index at = first + column * k.mask.strides[3];
        x = k.mask.dtype != DType::Bool ? x + get(k.mask, at) : k.mask.at<Bool>()[at] ? x : -INFINITY;
      }
    }
  }

  // Multiplies by dropout's factors. One draw serves the eight elements that a thread has in 32 columns of a row.
  template <int Keys>
  HEED_DEVICE void drop(Sums<16, Keys>& p) const {
    if (!k.dropout) return;
    const int32_t threshold = k.dropout.threshold();
    const float scale = float(k.dropout.scale());
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Index row = (sentence.number * k.q.shape[1] + head) * k.max_queries + query + p.row(i);
#pragma unroll
      for (int group = 0; group < Keys / 32; ++group) {
        uint32_t words[4];
        philox<uint32_t>(k.dropout.stream, key / 8 + 4 * group + threadIdx.x % 4, uint32_t(row), uint32_t(row >> 32),
                         words);
#pragma unroll
        for (int part = 0; part < 8; ++part) {
          p.pair(i, 4 * group + part / 2)[part % 2] *=
              int32_t(words[part / 2] >> part % 2 * 16 & 0xffff) < threshold ? 0 : scale;
        }
      }
    }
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

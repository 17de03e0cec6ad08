// The scores, masks and dropout of one tile of attention. Forward and backward both come here, so they see the same
// bits.
#include "cpu/kernels/attention.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Sentence s of packed rows, as (first row, length).
void locate(const View& offsets, Index s, Index rows, Index longest, Index& first, Index& length) {
  first = *offsets.at<int32_t>(s);
  const Index end = *offsets.at<int32_t>(s + 1);
  if (first < 0 || first > rows) throw Fault{Fault::Kind::Offset, first, rows};
  if (end < first || end > rows) throw Fault{Fault::Kind::Offset, end, rows};
  length = end - first;
  if (length > longest) throw Fault{Fault::Kind::SentenceLength, length, longest};
}

// The first `count` lanes of a, and the rest of b.
template <class T>
HEED_INLINE Vec<T> select_lanes(Index count, Vec<T> a, Vec<T> b) {
  return select(first_lanes<T>(count), a, b);
}

}  // namespace

Sentences::Sentences(const Attention& k)
    : count(k.query_offsets ? k.query_offsets.shape[0] - 1 : k.q.shape[0]), list_(count), packed_(k.query_offsets) {
  for (Index s = 0; s < count; ++s) {
    Sentence& it = list_.get()[s] = {packed_ ? 0 : s, 0, k.q.shape[2], 0, k.k.shape[2], 0};
    if (packed_) {
      locate(k.query_offsets, s, k.q.shape[2], k.max_queries, it.first_query, it.queries);
      locate(k.key_offsets, s, k.k.shape[2], k.max_keys, it.first_key, it.keys);
    }
    it.live_keys = k.key_lengths ? *k.key_lengths.at<int32_t>(it.batch) : it.keys;
    if (it.live_keys < 0 || it.live_keys > it.keys) throw Fault{Fault::Kind::KeyLength, it.live_keys, it.keys};
    longest_queries = most(longest_queries, it.queries);
    longest_keys = most(longest_keys, it.keys);
    pairs += it.queries * (k.window ? least(it.live_keys, 2 * k.window) : it.live_keys);
  }
  if (k.window && k.window <= kTileKeys) tile_queries = 32;
  if (k.causal && longest_keys <= kTileKeys) tile_queries = 16;
}

void Sentences::clear_unused(const View& view, bool keys) const {
  if (!packed_) return;
  Index begin = 0, end = 0;
  if (count > 0) {
    const Sentence &first = (*this)[0], &last = (*this)[count - 1];
    begin = keys ? first.first_key : first.first_query;
    end = keys ? last.first_key + last.keys : last.first_query + last.queries;
  }
  with_types(view, [&](auto, auto zero) {
    for (Index head = 0; head < view.shape[1]; ++head) {
      for (Index row = 0; row < begin; ++row) clear(view.at<decltype(zero)>(0, head, row), view.shape[3]);
      for (Index row = end; row < view.shape[2]; ++row) clear(view.at<decltype(zero)>(0, head, row), view.shape[3]);
    }
  });
}

template <class T, class S>
QueryTile<T, S>::QueryTile(const Attention& k)
    : multiply(kTileKeys, most(kTileKeys, most(k.q.shape[3], k.v.shape[3])), ahead),
      scaled_late(k.softcap == 0 && (!k.mask || k.mask.dtype == DType::Bool) && k.scale >= 1e-30 && k.scale <= 1e30),
      unit(scaled_late ? T(k.scale) : 1),
      k_(k),
      transposed_(k, k.q.shape[3], kTileQueries),
      mask_tile_(k.mask ? kTileKeys * kTileQueries : 0) {}

template <class T, class S>
void QueryTile<T, S>::select(const Sentences& sentences, Index s, Index head, Index first) {
  sentence_ = sentences[s], head_ = head, key_head_ = head / (k_.q.shape[1] / k_.k.shape[1]), first_ = first;
  dropout_row_ = (s * k_.q.shape[1] + head) * k_.max_queries + first;
  queries = least(sentences.tile_queries, sentence_.queries - first);
  lanes = round_up(queries, kLanes<T>);
  position_ = first + sentence_.keys - sentence_.queries;
  key_begin = k_.window ? most(0, position_ - k_.window + 1) : 0;
  key_end = sentence_.live_keys;
  if (k_.causal || k_.window) key_end = least(key_end, position_ + queries + (k_.causal ? 0 : k_.window - 1));
  if (key_end <= key_begin) key_begin = key_end = 0;
  if (k_.dropout) key_begin -= key_begin % DropoutMask::kGroup;
  transposed_.set(query_rows(k_.q).transposed(), k_.q.shape[3], queries);
}

template <class T, class S>
void QueryTile<T, S>::scale_and_cap(T* scores, Index count, T* slopes) const {
  const T scale = T(k_.scale), cap = T(k_.softcap), inverse = 1 / cap;
  for (Index i = 0; i < lanes; i += kLanes<T>) {
    for (Index at = i; at < count * kTileQueries; at += kTileQueries) {
      const Vec<T> scaled = load(scores + at) * scale;
      if (cap == 0) {
        store(scores + at, scaled);
        continue;
      }
      const Vec<T> squashed = tanh(scaled * inverse);
      store(scores + at, squashed * cap);
      if (slopes) store(slopes + at, T(1) - squashed * squashed);
    }
  }
}

template <class T, class S>
template <class M>
void QueryTile<T, S>::apply_mask(T* scores, Index first_key, Index count) const {
  const Matrix<M> mask = mask_rows<M>(k_.mask).from(0, first_key);
  if constexpr (std::is_same_v<M, Bool>) {
    for (Index j = 0; j < count; ++j, scores += kTileQueries) {
      // Gathered first, so that the loop that applies them is contiguous and has no branch.
      M column[kTileQueries];
      for (Index i = 0; i < queries; ++i) column[i] = *mask.at(i, j);
      for (Index i = 0, n = queries; i < n; ++i) scores[i] = column[i] ? scores[i] : -kInfinity<T>;
    }
  } else {
    T* const added = mask_tile_;
    pack(added, kTileQueries, mask.transposed(), count, queries);
    for (Index i = 0; i < lanes; i += kLanes<T>) {
      for (Index at = i; at < count * kTileQueries; at += kTileQueries)
        store(scores + at, load(scores + at) + load(added + at));
    }
  }
}

template <class T, class S>
void QueryTile<T, S>::score(T* scores, Index first_key, Index count, T* cap_slopes) const {
  multiply({scores, kTileQueries, 1}, key_rows(k_.k).from(first_key), count, transposed_, false, true);
  if (!scaled_late) scale_and_cap(scores, count, cap_slopes);
  if (k_.mask && k_.mask.dtype == DType::Bool) {
    apply_mask<Bool>(scores, first_key, count);
  } else if (k_.mask && k_.mask.dtype == DType::BFloat16) {
    if constexpr (kSingle<T>) apply_mask<BFloat16>(scores, first_key, count);
  } else if (k_.mask) {
    apply_mask<T>(scores, first_key, count);
  }
  if (k_.causal || k_.window) hide_distant(scores, first_key, count);
}

// Hides the keys that lie too far ahead of a query, or too far behind it.
template <class T, class S>
void QueryTile<T, S>::hide_distant(T* scores, Index first_key, Index count) const {
  const Vec<T> hidden = -kInfinity<T>;
  for (Index i = 0; i < lanes; i += kLanes<T>) {
    // Lane l sees the rows of this tile from earliest + l to latest + l.
    const Index own = position_ + i - first_key, earliest = own - k_.window + 1;
    const Index latest = k_.causal ? own : own + k_.window - 1;
    for (Index j = most(0, latest + 1); j < count; ++j) {
      T* const p = scores + j * kTileQueries + i;
      store(p, select_lanes(j - latest, hidden, load(p)));
    }
    for (Index j = 0, end = k_.window ? least(count, earliest + kLanes<T> - 1) : 0; j < end; ++j) {
      T* const p = scores + j * kTileQueries + i;
      store(p, select_lanes(j - earliest + 1, load(p), hidden));
    }
  }
}

template <class T, class S>
void QueryTile<T, S>::dropout_factors(T* factors, Index first_key, Index count) const {
  constexpr int L = kLanes<uint32_t>;
  const int32_t threshold = k_.dropout.threshold();
  const T scale = T(k_.dropout.scale());
  for (Index i = 0; i < lanes; i += L) {
    const Index row = dropout_row_ + i;
    const Words low = lane_numbers<uint32_t>() + uint32_t(row);
    const Words high = Words(uint32_t(row >> 32)) - Words::Raw(low < uint32_t(row));  // a true comparison is −1
    for (Index group = 0; group < count; group += DropoutMask::kGroup) {
      for (int t = 0; t < 4; ++t) {
        Words words[4];
        philox<Words>(k_.dropout.stream, uint32_t((first_key + group) / 8 + t), low, high, words);
        for (int part = 0; part < 8; ++part) {
          const int w = part / 2, half = part % 2;
          alignas(64) uint32_t bits[L];
          store<uint32_t>(bits, words[w].raw >> (16 * half) & 0xffff);
          T* const to = factors + (group + 8 * w + 2 * t + half) * kTileQueries + i;
#pragma GCC unroll 1
          for (int lane = 0; lane < L; ++lane) to[lane] = int32_t(bits[lane]) < threshold ? 0 : scale;
        }
      }
    }
  }
}

template class QueryTile<float, float>;
template class QueryTile<float, BFloat16>;
template class QueryTile<double, double>;

}  // namespace heed::cpu::HEED_ISA

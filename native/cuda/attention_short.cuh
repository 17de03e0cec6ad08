// What the two kernels for short attention share.
//
// A sentence's products are so small that memory is the bound. So a block is one warp, which takes a whole (sentence,
// head) with no barrier, and its loads hide behind the work of the others. Its loops follow the sentence's own length:
// an empty sentence costs a look at its offsets, and an overstated maximum next to nothing.
#pragma once

#include "cuda/attention.cuh"
#include "cuda/warp_tile.cuh"

namespace heed::cuda {

constexpr int kShortKeys = 32;

// The kernels are right for any length, but a warp takes its tiles one after another. So they get up to 128 × 128
// scores, or twice those lengths if most sentences are far below them.
inline bool is_short(const Attention& k) {
  const Index sentences = sentence_count(k), tiles = ceil_div(most_queries(k), 32) * ceil_div(most_keys(k), 32);
  const bool mostly_short = k.query_offsets && most(k.q.shape[2], k.k.shape[2]) <= 64 * sentences;
  return !k.window && k.softcap == 0 && tiles <= (mostly_short ? 9 * 9 : 4 * 4) && sentences > 0 &&
         sentences * k.q.shape[1] <= 1 << 24;
}

// A warp's work grows with the square of the length, so a long sentence that began late would be left to run alone.
// Blocks begin in order, and the leading ones take the long sentences of a packed batch. Only the device knows which
// those are. So the batch is dealt into hands of 32, a sentence to a lane, and a team of blocks shares what is long in
// each hand. After those comes a block for each (sentence, head) that is not long.
struct ShortJobs {
  static constexpr int kLong = 64;

  uint32_t sentences, heads, hands, team = 0;

  ShortJobs(const Gpu& gpu, const Attention& k, Index head_count)
      : sentences(uint32_t(sentence_count(k))), heads(uint32_t(head_count)), hands(uint32_t(ceil_div(sentences, 32))) {
    if (!k.query_offsets || most(most_queries(k), most_keys(k)) <= kLong) return;
    // A block for each 128 rows of a head; or, in a small batch, up to one for each tile while the GPU has room.
    const Index rows = heads * least(most(k.q.shape[2], k.k.shape[2]), 2 * kLong * sentences);
    team = uint32_t(ceil_div(most(rows / 128, least(rows / 32, 8 * gpu.processors)) + 1, hands));
  }

  HEED_INLINE uint32_t count() const { return hands * team + sentences * heads; }

  // Calls f(sentence, head, first query) for each piece of this block's work: a tile of 32 queries if `Split`, or else
  // a whole sentence. It is one loop, since there are not the registers for what a nest of them would hold.
  template <bool Split, class F>
  HEED_DEVICE void each(const Attention& k, F f) const {
    const uint32_t leading = hands * team;
#pragma unroll 1
    for (uint32_t job = blockIdx.x, turn = 0; job < count();) {
      const bool leads = job < leading;
      const uint32_t item = leads ? job / hands + turn * team : job - leading;
      Piece piece{item / heads, int(turn) * 32};
      const bool found = !leads || find<Split>(k, job % hands, item / heads, piece);
      const Sentence sentence(k, found ? piece.sentence : 0);
      const bool taken = leads ? found : team == 0 || !is_long(sentence);
      const bool more = taken && (leads || (Split && piece.query + 32 < sentence.queries));
      job += more ? 0 : gridDim.x, turn = more ? turn + 1 : 0;
      if (taken && (!Split || sentence.queries > 0)) f(sentence, item % heads, piece.query);
    }
  }

 private:
  struct Piece {
    uint32_t sentence;
    int query;
  };

  static HEED_DEVICE bool is_long(const Sentence& sentence) { return max(sentence.queries, sentence.keys) > kLong; }

  // The n-th piece of a hand's long sentences, if they have so many. A sentence's last queries, which see the most,
  // come first.
  template <bool Split>
  HEED_DEVICE bool find(const Attention& k, uint32_t hand, uint32_t n, Piece& piece) const {
    const uint32_t lane = fresh(threadIdx.x), own = lane * hands + hand;
    const Sentence sentence(k, min(own, sentences - 1));
    uint32_t so_far = own >= sentences || !is_long(sentence) ? 0 : Split ? (sentence.queries + 31) / 32 : 1;
#pragma unroll
    for (uint32_t distance = 1; distance < 32; distance *= 2) {
      const uint32_t before = __shfl_sync(kWholeWarp, so_far, (lane - distance) % 32);
      if (lane >= distance) so_far += before;
    }
    // Unlike a shuffle's, these results are known to be the same in every lane, so they go to uniform registers.
    const uint32_t owner = __reduce_add_sync(kWholeWarp, uint32_t(so_far <= n));
    const uint32_t end = __reduce_add_sync(kWholeWarp, lane == owner ? so_far : 0);
    piece = {owner * hands + hand, int(end - 1 - n) * 32};
    return owner < 32;
  }
};

// What prepare_sentences does is done by the first blocks, once they have finished their own work, which saves a
// launch for each output. So many are enough to fill the memory's queues.
constexpr int kTidyingBlocks = 1024;

HEED_DEVICE void check_sentences(const Attention& k, FaultRecord* faults) {
  if (!k.query_offsets && !k.key_lengths) return;
  for (const Index s : each_thread(sentence_count(k))) Sentence(k, s, faults);
}

HEED_DEVICE void clear_unused_rows(const View& view, const View& offsets) {
  if (!offsets || blockIdx.x >= kTidyingBlocks) return;
  const int rows = int(view.shape[2]);
  const int begin = max(0, min(rows, *offsets.at<int32_t>(0)));
  const int used = max(begin, min(rows, *offsets.at<int32_t>(offsets.shape[0] - 1))) - begin;
  if (threadIdx.x % 8 * 8 >= view.shape[3]) return;
#pragma unroll 1
  for (int unused = blockIdx.x; unused < rows - used; unused += min(int(gridDim.x), kTidyingBlocks)) {
    BFloat16* const row = view.at<BFloat16>(0, 0, unused < begin ? unused : unused + used) + threadIdx.x % 8 * 8;
#pragma unroll 1
    for (int head = threadIdx.x / 8; head < view.shape[1]; head += 4) {
      *reinterpret_cast<Sixteen<uint32_t>*>(row + head * view.strides[1]) = {};
    }
  }
}

}  // namespace heed::cuda

// Attention over sentences, a warp to a (sentence, head). Bound by memory: up to length 32 it reads Q, K and V once.
//
// The warp takes 32 queries, as two halves, past 32 keys at a time. The next keys are fetched as soon as the scores are
// known, and the next values once the weights have been applied. The weights never leave the registers.
#include "cuda/attention_short.cuh"

namespace heed::cuda {
namespace {

template <int Width>
using Rows = WarpTile<32, Width>;

template <int Width>
HEED_DEVICE void attend(const Attention& k, const WeightDropper& dropper, const Sentence& sentence, int head,
                        int key_head, int query) {
  char* const memory = shared_memory();
  const Rows<Width> q{memory}, keys{memory + Rows<Width>::kBytes}, values{memory + 2 * Rows<Width>::kBytes};
  const int visible = sentence.visible_keys(k, query, 32);
  const auto fetch = [&](const Rows<Width>& tile, const View& view, int key) {
    __syncwarp();  // its last contents have been used
    if (key < visible) tile.load(sentence.key_rows<BFloat16>(k, view, key_head), key);
    cp_async_commit();
  };
  const auto await_older_fetch = [] { cp_async_wait<1>(), __syncwarp(); };
  const auto each_half = [&](auto f) {
    f(0, query);
    if (query + 16 < sentence.queries) f(1, query + 16);
  };

  q.load(sentence.query_rows<BFloat16>(k, k.q, head), query);
  fetch(keys, k.k, 0);
  fetch(values, k.v, 0);
  Sums<16, Width> y[2];
  Running running[2];
  for (int key = 0; key < visible; key += kShortKeys) {
    uint32_t weights[2][kShortKeys / 16][4] = {};
    await_older_fetch();
    each_half([&](int half, int first) {
      Sums<16, kShortKeys> s = q.times_transposed(16 * half, keys);
      const Patch patch{k, sentence, head, first, key};
      patch.scale(s), patch.conceal(s);
      running[half].update(s, y[half]);
      patch.drop(dropper, s);
      s.pack(weights[half]);
    });
    fetch(keys, k.k, key + kShortKeys);
    await_older_fetch();
    each_half([&](int half, int) {
      y[half].template add_step<Major::MN>(&weights[half][0], values, 0, 0);
      y[half].template add_step<Major::MN>(&weights[half][1], values, 0, 16);
    });
    fetch(values, k.v, key + kShortKeys);
  }
  cp_async_wait<0>();
  each_half([&](int half, int first) {
    running[half].finish(k, sentence, head, first, y[half]);
    WarpTile<16, Width>{memory}.store(y[half], sentence.query_rows<BFloat16>(k, k.y, head), first);
  });
}

template <int Width>
__global__ void __launch_bounds__(32, Width == 64 ? 12 : 16)
    short_attention_kernel(HEED_PARAMETER Attention k, WeightDropper given, ShortJobs jobs, uint32_t group,
                           FaultRecord* faults) {
  const WeightDropper dropper = given.resolved();
  jobs.each<true>(k, [&](const Sentence& sentence, uint32_t head, int query) {
    attend<Width>(k, dropper, sentence, head, head / group, query);
  });
  check_sentences(k, faults);
  clear_unused_rows(k.y, k.query_offsets);
}

template <int Width>
bool try_width(const Gpu& gpu, const Attention& k) {
  if (!has_aligned_rows(k, Width)) return false;
  const ShortJobs jobs(gpu, k, k.q.shape[1]);
  gpu.launch(short_attention_kernel<Width>, jobs.count(), 32, 3 * Rows<Width>::kBytes, k, WeightDropper(k.dropout),
             jobs, uint32_t(k.q.shape[1] / k.k.shape[1]), gpu.faults);
  return true;
}

}  // namespace

bool try_short_attention(const Gpu& gpu, const Attention& k) {
  return is_short(k) && (try_width<32>(gpu, k) || try_width<64>(gpu, k));
}

}  // namespace heed::cuda

// The gradients of attention over sentences, a warp to a (sentence, key head), in one launch with no atomic sums.
// Bound by memory: with up to 32 keys it reads Q, K, V and dY once, and does not need Y.
//
// The warp holds dK and dV for 32 keys while the queries pass, 16 at a time through two stages. P and dS stay in the
// registers, where they are also transposed. If a query sees further keys, its dQ waits for them in float32.
#include "cuda/attention_short.cuh"

namespace heed::cuda {
namespace {

// What the forward pass saved for the two rows that a thread has a share in.
struct Statistics {
  float top[2] = {}, inverse[2] = {};
};

// Adds aᵀ · b to sums, where a is 16 queries by 32 keys.
template <int Width>
HEED_DEVICE void add_transposed(Sums<kShortKeys, Width>& sums, const uint32_t (&a)[2][4],
                                const WarpTile<16, Width>& b) {
  uint32_t left[2][4];
#pragma unroll
  for (int i = 0; i < 8; ++i) left[i / 4][i % 4] = movmatrix(a[i / 4][i % 2 * 2 + i / 2 % 2]);
  sums.template add_step<Major::MN>(left, b, 0, 0);
}

// One warp's work on the 32 keys from `key` on.
template <int Width>
struct Worker {
  using Keys = WarpTile<kShortKeys, Width>;
  using Queries = WarpTile<16, Width>;
  static constexpr int kStageBytes = 3 * Queries::kBytes, kSharedBytes = 2 * Keys::kBytes + 2 * kStageBytes;

  const AttentionBackward& b;
  const WeightDropper& dropper;
  const Sentence& sentence;
  Sixteen<float>* const unfinished;  // [batch, heads, queries, Width]
  const int key;

  const Attention& f = b.forward;
  char* const memory = shared_memory();
  const Keys k{memory}, v{memory + Keys::kBytes};
  Sums<kShortKeys, Width> dk{}, dv{};

  struct Stage {
    Queries q, dy, y;
  };
  HEED_DEVICE Stage stage_of(int query) const {
    char* const at = memory + 2 * Keys::kBytes + uint32_t(query) / 16 % 2 * kStageBytes;
    return {{at}, {at + Queries::kBytes}, {at + 2 * Queries::kBytes}};
  }
  HEED_DEVICE bool has_all_keys() const { return sentence.live_keys <= kShortKeys; }

  HEED_DEVICE void run(int key_head, int group) {
    // The first keys meet even the queries that see none, to write their zeros.
    const int first = key == 0 ? 0 : key < sentence.live_keys ? sentence.first_to_see(f, key) & ~15 : sentence.queries;
    k.load(sentence.key_rows<BFloat16>(f, f.k, key_head), key);
    v.load(sentence.key_rows<BFloat16>(f, f.v, key_head), key);
    for (int head = key_head * group; head < (key_head + 1) * group; ++head) {
      fetch(head, first);
      fetch(head, first + 16);
      Statistics next = statistics(head, first);
      for (int query = first; query < sentence.queries; query += 16) {
        const Statistics saved = next;
        next = statistics(head, query + 16);
        cp_async_wait<1>();
        __syncwarp();
        step(head, query, saved);
        fetch(head, query + 32);
      }
    }
    cp_async_wait<0>();
    k.store(dk, sentence.all_key_rows(f, b.dk, key_head), key);
    v.store(dv, sentence.all_key_rows(f, b.dv, key_head), key);
  }

  HEED_DEVICE void fetch(int head, int query) const {
    __syncwarp();  // the stage's last contents have been used
    if (query < sentence.queries) {
      const Stage stage = stage_of(query);
      stage.q.load(sentence.query_rows<BFloat16>(f, f.q, head), query);
      stage.dy.load(sentence.query_rows<BFloat16>(f, b.dy, head), query);
      if (!has_all_keys()) stage.y.load(sentence.query_rows<BFloat16>(f, f.y, head), query);
    }
    cp_async_commit();
  }

  HEED_DEVICE Statistics statistics(int head, int query) const {
    Statistics saved;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (query + dk.row(i) >= sentence.queries) continue;
      const float* const at = f.statistics.at<float>() + sentence.query_row(f, f.statistics, head, query + dk.row(i));
      saved.top[i] = at[0], saved.inverse[i] = at[f.statistics.strides[3]];
    }
    return saved;
  }

  HEED_DEVICE void step(int head, int query, const Statistics& saved) {
    const Stage stage = stage_of(query);
    const Patch patch{f, sentence, head, query, key};
    Sums<16, kShortKeys> weights = stage.q.times_transposed(0, k);
    patch.scale(weights), patch.conceal(weights);
    weights.each_pair([&](int i, int, float& x, float& y) {
      x = fast_exp(x - saved.top[i]) * saved.inverse[i], y = fast_exp(y - saved.top[i]) * saved.inverse[i];
    });
    // A dropped weight is marked by its sign, as there are not the registers to keep it both ways.
    patch.draw(dropper, weights, [](float& x, bool kept) { x = kept ? x : -x; });
    Sums<16, kShortKeys> kept = weights;
    kept.each_pair(
        [&](int, int, float& x, float& y) { x = x < 0 ? 0 : x * dropper.scale, y = y < 0 ? 0 : y * dropper.scale; });
    uint32_t packed[2][4];
    kept.pack(packed);
    add_transposed(dv, packed, stage.dy);

    Sums<16, kShortKeys> slopes = stage.dy.times_transposed(0, v);
    slopes.each_pair([&](int i, int j, float& x, float& y) {
      const float* const w = weights.pair(i, j);
      x = w[0] < 0 ? 0 : x * dropper.scale * w[0], y = w[1] < 0 ? 0 : y * dropper.scale * w[1];
    });
    float mean[2] = {};  // Σ P · dP along the whole row, which is also dY · Y
    if (has_all_keys()) {
      slopes.each_pair([&](int i, int, float x, float y) { mean[i] += x + y; });
      mean[0] = across_lanes<4>(mean[0], Plus{}), mean[1] = across_lanes<4>(mean[1], Plus{});
    } else {
      stage.dy.row_products(stage.y, mean);
    }
    const float scale = float(f.scale);
    slopes.each_pair([&](int i, int j, float& x, float& y) {
      x = (x - fabsf(weights.pair(i, j)[0]) * mean[i]) * scale,
      y = (y - fabsf(weights.pair(i, j)[1]) * mean[i]) * scale;
    });
    slopes.pack(packed);
    add_transposed(dk, packed, stage.q);
    add_to_dq(head, query, packed, stage.q);
  }

  HEED_DEVICE void add_to_dq(int head, int query, const uint32_t (&ds)[2][4], const Queries& spare) const {
    Sums<16, Width> dq;
    // A thread gets back what it put there, so the order within a row is free.
    const auto each_unfinished = [&](auto move) {
      const Index matrix = (f.query_offsets ? 0 : sentence.number) * f.q.shape[1] + head;
      const Index row = matrix * f.q.shape[2] + sentence.first_query + query + dq.row(0);
      Sixteen<float>* const own = unfinished + row * (Width / 4) + threadIdx.x % 4;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (query + dq.row(i) >= sentence.queries) continue;
#pragma unroll
        for (int j = 0; j < Width / 8; j += 2) move(own[2 * Width * i + 2 * j], dq.pair(i, j), dq.pair(i, j + 1));
      }
    };
    if (key > 0) {
      each_unfinished([](Sixteen<float> from, float* x, float* y) {
        x[0] = from.values[0], x[1] = from.values[1], y[0] = from.values[2], y[1] = from.values[3];
      });
    }
    dq.template add_step<Major::MN>(&ds[0], k, 0, 0);
    dq.template add_step<Major::MN>(&ds[1], k, 0, 16);
    if (key + kShortKeys < sentence.visible_keys(f, query, 16)) {
      each_unfinished([](Sixteen<float>& to, const float* x, const float* y) { to = {{x[0], x[1], y[0], y[1]}}; });
    } else {
      spare.store(dq, sentence.query_rows<BFloat16>(f, b.dq, head), query);
    }
  }
};

template <int Width>
__global__ void __launch_bounds__(32, Width == 64 ? 8 : 12)
    short_attention_backward_kernel(HEED_PARAMETER AttentionBackward b, WeightDropper given, ShortJobs jobs, int group,
                                    Sixteen<float>* unfinished, FaultRecord* faults) {
  const Attention& f = b.forward;
  const WeightDropper dropper = given.resolved();
  jobs.each<false>(f, [&](const Sentence& sentence, uint32_t key_head, int) {
    for (int key = 0; key < max(sentence.keys, min(sentence.queries, 1)); key += kShortKeys) {
      Worker<Width>{b, dropper, sentence, unfinished, key}.run(key_head, group);
    }
  });
  check_sentences(f, faults);
  clear_unused_rows(b.dq, f.query_offsets);
  clear_unused_rows(b.dk, f.key_offsets);
  clear_unused_rows(b.dv, f.key_offsets);
}

template <int Width>
bool try_width(const Gpu& gpu, const AttentionBackward& b) {
  const Attention& f = b.forward;
  if (!has_aligned_rows(b, Width)) return false;
  const Temporary unfinished(gpu, DType::Float32, {most_keys(f) > kShortKeys ? f.q.count(3) : 0, Width});
  const ShortJobs jobs(gpu, f, f.k.shape[1]);
  gpu.launch(short_attention_backward_kernel<Width>, jobs.count(), 32, Worker<Width>::kSharedBytes, b,
             WeightDropper(f.dropout), jobs, int(f.q.shape[1] / f.k.shape[1]), unfinished.at<Sixteen<float>>(),
             gpu.faults);
  return true;
}

}  // namespace

bool try_short_attention(const Gpu& gpu, const AttentionBackward& b) {
  return is_short(b.forward) && !b.dmask && (try_width<32>(gpu, b) || try_width<64>(gpu, b));
}

}  // namespace heed::cuda

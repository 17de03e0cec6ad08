// The gradients of attention, by the formulas in cpu/kernels/attention_backward.cpp. The general kernels.
//
// One kernel gives a block a tile of keys, and sums dK and dV over the queries; the other gives it a tile of queries,
// and sums dQ over the keys. Both compute the weights again, which costs two products but needs no atomic sums, except
// into a learned mask. Of a block's eight warps, four go down the 64 rows of a tile and two across it.
#include "cuda/attention.cuh"

namespace heed::cuda {
namespace {

constexpr int kThreads = 256;

// expected[b, h, i] = Σ dY · Y along the row.
__global__ void expected_slope_kernel(HEED_PARAMETER View expected, HEED_PARAMETER View y, HEED_PARAMETER View dy) {
  for (const Index r : Team::rows(expected.count())) {
    const Index from_y = y.offset_of(r, 3), from_dy = dy.offset_of(r, 3);
    const float sum =
        Team::sum(y.shape[3], [&](Index i) { return get(y, from_y + i) * get(dy, from_dy + i * dy.strides[3]); });
    if (Team::leads()) put(expected, r, sum);
  }
}

template <class T, int Width>
struct Worker {
  using Rows = Tile<T, kTileLength, Width>;
  using Square = Tile<T, kTileLength, kTileLength>;
  static constexpr int kSharedBytes = 4 * Rows::kBytes + 2 * Square::kBytes;  // at most 96 KiB

  const AttentionBackward& b;
  const View& expected;
  const WeightDropper dropper;
  const Sentence sentence;
  const int chunk, chunks;

  const Attention& f = b.forward;
  char* const base = shared_memory();
  const Rows q{base}, dy{base + Rows::kBytes}, k{base + 2 * Rows::kBytes}, v{base + 3 * Rows::kBytes};
  const Square p{base + 4 * Rows::kBytes}, ds{base + 4 * Rows::kBytes + Square::kBytes};
  const int own_row = threadIdx.x / 32 % 4 * 16, half = threadIdx.x / 128;

  // Leaves P after dropout and dS · scale for one tile in shared memory, beside this block's chunk of Q, dY, K and V.
  // With a single chunk, only the side that has moved since the last call is loaded.
  HEED_DEVICE void prepare(Index head, int query, int key, bool new_queries, bool new_keys, bool to_mask) const {
    const Index key_head = head / (f.q.shape[1] / f.k.shape[1]);
    const bool busy = query + own_row < sentence.queries;
    const int keys = sentence.live_keys - key - 32 * half;
    Sums<16, 32> weights, slopes;
    for (int c = 1; c <= chunks; ++c) {
      const Index d = Index((chunk + c) % chunks) * Width;
      __syncthreads();  // the tiles' last contents have been used
      if (new_queries || chunks > 1) {
        q.template load<kThreads>(sentence.query_rows<T>(f, f.q, head).from(query, d));
        dy.template load<kThreads>(sentence.query_rows<T>(f, b.dy, head).from(query, d));
      }
      if (new_keys || chunks > 1) {
        k.template load<kThreads>(sentence.key_rows<T>(f, f.k, key_head).from(key, d));
        v.template load<kThreads>(sentence.key_rows<T>(f, f.v, key_head).from(key, d));
      }
      cp_async_commit();
      cp_async_wait<0>();
      __syncthreads();
      if (!busy || keys <= 0) continue;
      weights.add_product<Major::K, Major::K>(q, own_row, k, 32 * half, part_of(f.q.shape[3], d, Width), keys);
      slopes.add_product<Major::K, Major::K>(dy, own_row, v, 32 * half, part_of(f.v.shape[3], d, Width), keys);
    }
    if (busy) through_softmax({f, sentence, head, query + own_row, key + 32 * half}, weights, slopes, to_mask);
    __syncthreads();
  }

  HEED_DEVICE void through_softmax(const Patch& patch, Sums<16, 32>& weights, Sums<16, 32>& slopes,
                                   bool to_mask) const {
    float top[2] = {}, inverse[2] = {}, mean[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = patch.query + weights.row(i);
      if (row >= sentence.queries) continue;
      const Index at = sentence.query_row(f, f.statistics, patch.head, row);
      top[i] = get(f.statistics, at), inverse[i] = get(f.statistics, at + f.statistics.strides[3]);
      mean[i] = get(expected, sentence.query_row(f, expected, patch.head, row));
    }
    patch.scale(weights), patch.cap(weights);
    Sums<16, 32> capped = weights;
    patch.conceal(weights), patch.hide_distant(weights);
    weights.each_pair([&](int i, int, float& x, float& y) {
      x = fast_exp(x - top[i]) * inverse[i], y = fast_exp(y - top[i]) * inverse[i];
    });
    Sums<16, 32> kept = weights;
    patch.drop(dropper, kept);
    const float scale = float(f.scale), cap = float(f.softcap), inverse_cap = fast_reciprocal(cap);
    const auto slope_of = [&](float score) {
      const float squashed = score * inverse_cap;
      return cap == 0 ? scale : scale * (1 - squashed * squashed);
    };
    slopes.each_pair([&](int i, int j, float& x, float& y) {
      const float *w = weights.pair(i, j), *dropped = kept.pair(i, j), *scores = capped.pair(i, j);
      x = dropped[0] * x - w[0] * mean[i], y = dropped[1] * y - w[1] * mean[i];
      p.set(own_row + slopes.row(i), 32 * half + slopes.column(j), dropped[0], dropped[1]);
      ds.set(own_row + slopes.row(i), 32 * half + slopes.column(j), x * slope_of(scores[0]), y * slope_of(scores[1]));
    });
    if (!to_mask) return;
    slopes.each_pair([&](int i, int j, float x, float y) {
      const int row = patch.query + slopes.row(i), key = patch.key + slopes.column(j);
      if (row >= sentence.queries) return;
      float* const to = b.dmask.at<float>() + sentence.mask_row(f, b.dmask, patch.head, row) + key * b.dmask.strides[3];
      if (key < sentence.live_keys) atomicAdd(to, x);
      if (key + 1 < sentence.live_keys) atomicAdd(to + b.dmask.strides[3], y);
    });
  }

  // This warp's first column in the tiles and in the outputs, and how many of an output's it has.
  HEED_DEVICE int tile_column() const { return half * Width / 2; }
  HEED_DEVICE Index column() const { return Index(chunk) * Width + tile_column(); }
  HEED_DEVICE int columns(const View& output) const { return part_of(output.shape[3], column(), Width / 2); }
};

template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 1)
    attention_keys_kernel(HEED_PARAMETER AttentionBackward b, HEED_PARAMETER View expected, WeightDropper dropper,
                          int tiles, int chunks) {
  const Attention& f = b.forward;
  const Index key_heads = f.k.shape[1], group = f.q.shape[1] / key_heads;
  for (const Index job : each_block(sentence_count(f) * key_heads * tiles * chunks)) {
    const Sentence sentence(f, job / chunks / tiles / key_heads);
    const Worker<T, Width> block{b, expected, dropper.resolved(), sentence, int(job % chunks), chunks};
    const Index key_head = job / chunks / tiles % key_heads;
    const int key = int(job / chunks % tiles) * kTileLength, own_key = key + block.own_row;
    const Span seeing = sentence.queries_seeing(f, key, kTileLength);

    Sums<16, Width / 2> dk, dv;
    bool new_keys = true;
    for (Index head = key_head * group; head < (key_head + 1) * group && key < sentence.live_keys; ++head) {
      for (int query = seeing.begin; query < seeing.end; query += kTileLength, new_keys = false) {
        block.prepare(head, query, key, true, new_keys, false);
        if (own_key >= sentence.live_keys) continue;
        const int queries = min(kTileLength, sentence.queries - query), n = block.tile_column();
        dv.template add_product<Major::MN, Major::MN>(block.p, block.own_row, block.dy, n, queries,
                                                      block.columns(b.dv));
        dk.template add_product<Major::MN, Major::MN>(block.ds, block.own_row, block.q, n, queries,
                                                      block.columns(b.dk));
      }
    }
    put_sums(b.dk, sentence.key_row(f, b.dk, key_head, own_key), sentence.keys - own_key, block.column(), dk);
    put_sums(b.dv, sentence.key_row(f, b.dv, key_head, own_key), sentence.keys - own_key, block.column(), dv);
  }
}

template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 1)
    attention_queries_kernel(HEED_PARAMETER AttentionBackward b, HEED_PARAMETER View expected, WeightDropper dropper,
                             int tiles, int chunks) {
  const Attention& f = b.forward;
  const Index heads = f.q.shape[1];
  for (const Index job : each_block(sentence_count(f) * heads * tiles * chunks)) {
    const Sentence sentence(f, job / chunks / tiles / heads);
    const Worker<T, Width> block{b, expected, dropper.resolved(), sentence, int(job % chunks), chunks};
    const Index head = job / chunks / tiles % heads;
    const int query = int(job / chunks % tiles) * kTileLength, own_query = query + block.own_row;
    if (query >= sentence.queries) continue;
    const Span seen = sentence.keys_seen(f, query, kTileLength);

    Sums<16, Width / 2> dq;
    for (int key = seen.begin; key < seen.end; key += kTileLength) {
      block.prepare(head, query, key, key == seen.begin, true, b.dmask && block.chunk == 0);
      if (own_query >= sentence.queries) continue;
      dq.template add_product<Major::K, Major::MN>(block.ds, block.own_row, block.k, block.tile_column(),
                                                   min(kTileLength, seen.end - key), block.columns(b.dq));
    }
    put_sums(b.dq, sentence.query_row(f, b.dq, head, own_query), sentence.queries - own_query, block.column(), dq);
  }
}

void launch_backward(const Gpu& gpu, const AttentionBackward& given) {
  if ((gpu.short_attention && try_short_attention(gpu, given)) || try_hopper_attention(gpu, given)) return;
  const Attention& f = given.forward;
  prepare_sentences(gpu, f, given.dq, given.dk, given.dv);
  const Temporary expected(gpu, DType::Float32, {f.q.shape[0], f.q.shape[1], f.q.shape[2]});
  Team::launch(gpu, expected_slope_kernel, expected.count(), f.y.shape[3], View(expected), f.y, given.dy);
  with_tile_type(f, [&](auto element, auto width) {
    using T = decltype(element);
    constexpr int kWidth = decltype(width)::value, kBytes = Worker<T, kWidth>::kSharedBytes;
    const Converted q(gpu, f.q, dtype_of<T>()), k(gpu, f.k, dtype_of<T>()), v(gpu, f.v, dtype_of<T>());
    const Converted dy(gpu, given.dy, dtype_of<T>()), dmask(gpu, given.dmask, DType::Float32);
    AttentionBackward b = given;
    b.forward.q = q, b.forward.k = k, b.forward.v = v, b.dy = dy, b.dmask = dmask;
    const int chunks = int(most(1, ceil_div(most(f.q.shape[3], f.v.shape[3]), kWidth)));
    const auto launch = [&](auto kernel, const View& side, Index longest) {
      const int tiles = int(ceil_div(least(longest, side.shape[2]), kTileLength));
      gpu.launch(kernel, sentence_count(f) * side.shape[1] * tiles * chunks, kThreads, kBytes, b, View(expected),
                 WeightDropper(f.dropout), tiles, chunks);
    };
    launch(attention_keys_kernel<T, kWidth>, f.k, f.max_keys);
    launch(attention_queries_kernel<T, kWidth>, f.q, f.max_queries);
    dmask.write_back();
  });
}

}  // namespace

void run(const Gpu& gpu, const AttentionBackward& given) {
  const View& dy = given.dy;
  if (!has_aligned_rows(given.forward, 128) || has_aligned_rows(dy, 128)) {
    return launch_backward(gpu, given);
  }
  // The gradient of a sum is broadcast, for one. A copy costs far less than the general kernels would.
  const Temporary dense(gpu, DType::BFloat16, {dy.shape[0], dy.shape[1], dy.shape[2], dy.shape[3]});
  run(gpu, copy_of(dense, dy));
  AttentionBackward b = given;
  b.dy = dense;
  launch_backward(gpu, b);
}

}  // namespace heed::cuda

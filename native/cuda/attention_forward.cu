// softmax(Q Kᵀ / √dₖ) V without the queries × keys matrix. The general kernel, bound by its two products.
//
// A block takes its queries past every key that they can see, keeping each query's running maximum and sum, and
// rescaling its output whenever the maximum rises.
#include "cuda/attention.cuh"

namespace heed::cuda {
namespace {

constexpr int kThreads = 128;

__global__ void check_sentences_kernel(HEED_PARAMETER Attention k, FaultRecord* faults) {
  for (const Index s : each_thread(sentence_count(k))) Sentence(k, s, faults);
}

__global__ void clear_unused_kernel(HEED_PARAMETER View view, HEED_PARAMETER View offsets) {
  const Index rows = view.shape[2], width = view.shape[3], row_size = view.shape[1] * width;
  const Index begin = most(0, least(rows, *offsets.at<int32_t>(0)));
  const Index end = most(begin, least(rows, *offsets.at<int32_t>(offsets.shape[0] - 1)));
  for (const Index at : each_thread((rows - (end - begin)) * row_size)) {
    const Index unused = at / row_size, row = unused < begin ? unused : unused - begin + end;
    put(view, at % row_size / width * view.strides[1] + row * view.strides[2] + at % width, 0);
  }
}

template <class T, int Width>
struct Shared {
  using Rows = Tile<T, kTileLength, Width>;
  using Weights = Tile<T, kTileLength, kTileLength>;
  static constexpr int kBytes = 3 * Rows::kBytes + Weights::kBytes;

  char* base;
  Rows q{base}, k{base + Rows::kBytes}, v{base + 2 * Rows::kBytes};
  Weights p{base + 3 * Rows::kBytes};
};

template <class T, int Width>
__global__ void __launch_bounds__(kThreads, 1)
    attention_kernel(HEED_PARAMETER Attention k, WeightDropper given, int tiles, int chunks) {
  const WeightDropper dropper = given.resolved();
  const Shared<T, Width> shared{shared_memory()};
  const Index heads = k.q.shape[1], width = k.q.shape[3];
  const int own_row = threadIdx.x / 32 * 16;

  for (const Index job : each_block(sentence_count(k) * heads * tiles * chunks)) {
    const Index column = job % chunks * Width, head = job / chunks / tiles % heads,
                key_head = head / (heads / k.k.shape[1]);
    const Sentence sentence(k, job / chunks / tiles / heads);
    const int first = int(job / chunks % tiles) * kTileLength, rows = sentence.queries - first - own_row;
    if (first >= sentence.queries) continue;
    const Span seen = sentence.keys_seen(k, first, kTileLength);

    Sums<16, Width> y;
    Running running;
    for (int key = seen.begin; key < seen.end; key += kTileLength) {
      const int keys = min(kTileLength, seen.end - key);
      Sums<16, kTileLength> s;
      for (Index d = 0; d == 0 || d < width; d += Width) {
        __syncthreads();  // the tiles' last contents have been used
        if (key == seen.begin || width > Width)
          shared.q.template load<kThreads>(sentence.query_rows<T>(k, k.q, head).from(first, d));
        shared.k.template load<kThreads>(sentence.key_rows<T>(k, k.k, key_head).from(key, d));
        if (d == 0) shared.v.template load<kThreads>(sentence.key_rows<T>(k, k.v, key_head).from(key, column));
        cp_async_commit();
        cp_async_wait<0>();
        __syncthreads();
        if (rows > 0)
          s.template add_product<Major::K, Major::K>(shared.q, own_row, shared.k, 0, part_of(width, d, Width), keys);
      }
      if (rows <= 0) continue;
      const Patch patch{k, sentence, head, first + own_row, key};
      patch.scale(s), patch.cap(s), patch.conceal(s), patch.hide_distant(s);
      running.update(s, y);
      patch.drop(dropper, s);
      s.each_pair([&](int i, int j, float a, float b) { shared.p.set(own_row + s.row(i), s.column(j), a, b); });
      __syncwarp();
      y.template add_product<Major::K, Major::MN>(shared.p, own_row, shared.v, 0, keys,
                                                  part_of(k.v.shape[3], column, Width));
    }

    running.finish(k, sentence, head, first + own_row, y, column == 0);
    put_sums(k.y, sentence.query_row(k, k.y, head, first + own_row), rows, column, y);
  }
}

}  // namespace

void prepare_sentences(const Gpu& gpu, const Attention& k, const View& by_query, const View& by_key,
                       const View& by_key_too) {
  if (k.query_offsets || k.key_lengths) gpu.launch_each(check_sentences_kernel, sentence_count(k), k, gpu.faults);
  if (!k.query_offsets) return;
  const auto clear = [&](const View& view, const View& offsets) {
    // There are seldom more than a few such rows.
    if (view) gpu.launch_each(clear_unused_kernel, least(view.count(), 256 * gpu.processors), view, offsets);
  };
  clear(by_query, k.query_offsets);
  clear(by_key, k.key_offsets);
  clear(by_key_too, k.key_offsets);
}

void run(const Gpu& gpu, const Attention& given) {
  if ((gpu.short_attention && try_short_attention(gpu, given)) || try_hopper_attention(gpu, given)) return;
  prepare_sentences(gpu, given, given.y, {}, {});
  with_tile_type(given, [&](auto element, auto width) {
    using T = decltype(element);
    constexpr int kWidth = decltype(width)::value;
    const Converted q(gpu, given.q, dtype_of<T>()), keys(gpu, given.k, dtype_of<T>()), v(gpu, given.v, dtype_of<T>());
    Attention k = given;
    k.q = q, k.k = keys, k.v = v;
    const int tiles = int(ceil_div(most_queries(k), kTileLength));
    const int chunks = int(most(1, ceil_div(k.v.shape[3], kWidth)));
    gpu.launch(attention_kernel<T, kWidth>, sentence_count(k) * k.q.shape[1] * tiles * chunks, kThreads,
               Shared<T, kWidth>::kBytes, k, WeightDropper(k.dropout), tiles, chunks);
  });
}

}  // namespace heed::cuda

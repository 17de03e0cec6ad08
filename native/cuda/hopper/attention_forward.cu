// Long attention on Hopper, in bfloat16. Bound by the tensor cores, and at width 64 also by the exponentials.
//
// A block takes 128 queries past 128 keys at a time. S = Q Kᵀ reads shared memory, and Y += P V takes P from the
// registers. In its turn a warpgroup starts a step's S and the step before's P V. Keys are visited last first, so only
// the first steps need a mask.
#include "cuda/hopper/attention.cuh"

namespace heed::cuda {
namespace {

struct Maps {
  CUtensorMap q, k, v;
};

// Q, two stages each of K and V, and room for Y; and before and after them, alignment and the barriers.
template <int Width>
constexpr int kTileBytes = 6 * kLongTile* Width * 2;
template <int Width>
constexpr int kSharedBytes = 1024 + kTileBytes<Width> + 128;

#if HEED_HOPPER
template <int Width>
struct Shared {
  using Q = Tiles<0, kTileBytes<Width>, 1, kLongTile, Width>;
  using K = Tiles<Q::kEnd, Q::kBarriersEnd, 2, kLongTile, Width>;
  using V = Tiles<K::kEnd, K::kBarriersEnd, 2, kLongTile, Width>;

  static HEED_DEVICE uint32_t landing() { return shared_address(aligned_memory()) + V::kBarriersEnd; }
  static HEED_DEVICE WarpTile<16, Width> y(int warp) { return {aligned_memory() + V::kEnd + warp * 16 * Width * 2}; }
};

// The running softmax with the scale folded into the exponent, which is in base 2. It leaves y to be shrunk later.
struct ScaledRunning : Running {
  float shift[2], shrink[2];

  HEED_DEVICE void raise(Sums<16, kLongTile>& s, float scale) {
    float next[2] = {-INFINITY, -INFINITY};
    s.each_pair([&](int i, int, float a, float b) { next[i] = fmaxf(next[i], fmaxf(a, b)); });
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      next[i] = fmaxf(top[i], across_lanes<4>(next[i], [](float a, float b) { return fmaxf(a, b); }) * scale);
      shift[i] = next[i] == -INFINITY ? 0 : next[i];
      shrink[i] = fast_exp2(top[i] - shift[i]);
      top[i] = next[i], sum[i] *= shrink[i];
    }
    pin(shift);
  }

  HEED_DEVICE void exponentiate(Sums<16, kLongTile>& s, float scale) {
    s.each_pair([&](int i, int, float& a, float& b) {
      a = fast_exp2(fmaf(a, scale, -shift[i])), b = fast_exp2(fmaf(b, scale, -shift[i]));
      sum[i] += a + b;
    });
  }
};

// The key at which a tile of queries starts, which is negative if they see none.
HEED_DEVICE int last_keys(const Attention& k, const Sentence& sentence, int query) {
  return (sentence.visible_keys(k, query, kLongTile) - 1) & -kLongTile;
}

template <int Width>
HEED_DEVICE void feed(const Attention& k, const Maps& maps, const TileJobs& jobs) {
  using S = Shared<Width>;
  Loader loader{S::landing()};
  uint32_t tile = 0, step = 0;
  jobs.each<false>(k, [&](const Sentence& sentence, int head, int query) {
    const int batch = k.query_offsets ? 0 : int(sentence.number), key_head = head / jobs.group;
    int key = last_keys(k, sentence, query);
    if (key < 0) return;
    // In the order of use, where K runs a step ahead of V. Scores are masked, so only V's end needs clearing.
    loader.load(typename S::K{}, step, maps.k, batch, key_head, sentence.first_key + key);
    loader.load(typename S::Q{}, tile++, maps.q, batch, head, sentence.first_query + query);
#pragma unroll 1
    for (; key >= 0; key -= kLongTile, ++step) {
      const int row = sentence.first_key + key;
      if (key > 0) loader.load(typename S::K{}, step + 1, maps.k, batch, key_head, row - kLongTile);
      loader.load(typename S::V{}, step, maps.v, batch, key_head, row, sentence.live_keys - key);
    }
  });
}

template <int Width, bool Drops>
HEED_DEVICE void multiply(const Attention& k, const WeightDropper& dropper, const TileJobs& jobs, int warp) {
  using S = Shared<Width>;
  const typename S::Q q;
  const typename S::K keys;
  const typename S::V values;
  const int side = warp / 4;
  const float scale = float(k.scale) * kLog2E;
  const Turns turns{side};
  uint32_t tile = 0, step = 0;

  turns.begin();
  jobs.each<false>(k, [&](const Sentence& sentence, int head, int first) {
    const int query = first + 16 * warp;
    Sums<16, Width> y;
    ScaledRunning running;
    if (int key = last_keys(k, sentence, first); key >= 0) {
      Sums<16, kLongTile> s;
      uint32_t weights[kLongTile / 16][4];
      const auto start_scores = [&] {
        keys.await(step);
        start_times_transposed<Width>(s, q, tile, 64 * side, keys, step);
      };
      const auto weigh = [&] {
        pin(s.flat());
        keys.release(step);
        const Patch patch{k, sentence, head, query, key};
        if (key + kLongTile > sentence.visible_keys(k, query)) patch.hide(s);
        running.raise(s, scale);
        // ptxas moves the wait for P V up as far as the last branch. This one keeps it behind the maxima.
        if (key == 0) q.release(tile++);
        running.exponentiate(s, scale);
        if (Drops) patch.drop(dropper, s);
        pin(s.flat());
      };

      q.await(tile);
      turns.await();
      start_scores();
      turns.pass();
      wgmma_wait<0>();
      weigh();
      s.pack(weights);
#pragma unroll 1
      for (key -= kLongTile, ++step; key >= 0; key -= kLongTile, ++step) {
        turns.await();
        start_scores();
        values.await(step - 1);
        start_adding(y, weights, values, step - 1);
        turns.pass();
        wgmma_wait<1>();  // S is ready, while P V still owns y and the weights
        weigh();
        wgmma_wait<0>();
        pin(y.flat()), pin(s.flat());
        values.release(step - 1);
        y.each_pair([&](int i, int, float& a, float& b) { a *= running.shrink[i], b *= running.shrink[i]; });
        s.pack(weights);
      }
      values.await(step - 1);
      start_adding(y, weights, values, step - 1);
      wgmma_wait<0>();
      pin(y.flat());
      values.release(step - 1);
    }
    for (float& top : running.top) top *= 1 / kLog2E;
    running.finish(k, sentence, head, query, y);
    S::y(warp).store(y, sentence.query_rows<BFloat16>(k, k.y, head), query);
  });
  turns.end();
}
#endif

template <int Width, bool Drops>
__global__ void __launch_bounds__(kLongThreads, 1)
    long_attention_kernel(HEED_PARAMETER Maps maps, HEED_PARAMETER Attention k, WeightDropper dropper, TileJobs jobs) {
#if HEED_HOPPER
  using S = Shared<Width>;
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);  // the shuffle tells the compiler that it is uniform
  if (threadIdx.x == 0) {
    S::Q::init(), S::K::init(), S::V::init(), mbarrier_init(S::landing(), 1);
    fence_proxy_async();
  }
  __syncthreads();
  if (warp >= kLongWarps) {
    shrink_registers<40>();
    if (warp == kLongWarps) feed<Width>(k, maps, jobs);
  } else {
    grow_registers<232>();
    multiply<Width, Drops>(k, Drops ? dropper.resolved() : dropper, jobs, warp);
  }
#else
  __trap();  // only a driver forced to compile the sm_80 code for a Hopper card gets here
#endif
}

template <int Width>
bool try_width(const Gpu& gpu, const Attention& k) {
  if (!has_aligned_rows(k, Width)) return false;
  prepare_sentences(gpu, k, k.y, {}, {});
  const Maps maps{tensor_map(k.q, kLongTile), tensor_map(k.k, kLongTile), tensor_map(k.v, kLongTile)};
  const TileJobs jobs(k, most_queries(k), k.q.shape[1]);
  gpu.launch(k.dropout ? long_attention_kernel<Width, true> : long_attention_kernel<Width, false>, jobs.blocks(gpu, k),
             kLongThreads, kSharedBytes<Width>, maps, k, WeightDropper(k.dropout), jobs);
  return true;
}

}  // namespace

bool try_hopper_attention(const Gpu& gpu, const Attention& k) {
  return is_long(gpu, k) && (try_width<64>(gpu, k) || try_width<128>(gpu, k));
}

}  // namespace heed::cuda

// The gradients of long attention on Hopper, in bfloat16. Bound by its five products.
//
// A block holds dK and dV for 128 keys while the queries pass. It computes the scores transposed, so that Pᵀ and dSᵀ
// are already left operands in the registers:
//
//   Sᵀ = K Qᵀ      dPᵀ = V dYᵀ      dV += Pᵀ dY      dK += dSᵀ Q      dQ += dS K
//
// A warpgroup starts the first two in one turn, and the rest in another. Only dQ needs both warpgroups' keys, so dS
// passes through shared memory. Each computes 64 × 64 of dQ, and TMA adds that to float32 sums in memory, which a
// kernel before has zeroed and a kernel after rounds.
#include "cuda/hopper/attention.cuh"

namespace heed::cuda {
namespace {

// As many as leave the sums of dK, dV, S and dP in 192 registers.
template <int Width>
constexpr int kQueries = 8192 / Width;

// The working memory. It is laid out by strips of 16 queries, where each sentence starts a strip.
struct Strips {
  Sixteen<float>* dq;  // [heads, strips, Width / 8, 32 lanes]: as the sums lie in a warp's registers
  float* notes;        // [heads, strips, 16, 2]: for each query, log₂ of the softmax's divisor, and dY · Y
  uint32_t per_head, per_sentence;

  HEED_DEVICE uint32_t at(const Attention& k, const Sentence& sentence, int head, int query) const {
    const uint32_t number = uint32_t(sentence.number);
    return head * per_head + (k.query_offsets ? uint32_t(sentence.first_query) / 16 + number : number * per_sentence) +
           uint32_t(query) / 16;
  }

  // Calls f(sentence, head, first query, strip) for the strips of a block of one warp.
  template <class F>
  HEED_DEVICE void each(const Attention& k, F f) const {
    const uint32_t heads = uint32_t(k.q.shape[1]);
    for (const Index job : each_block(sentence_count(k) * heads * per_sentence)) {
      const Sentence sentence(k, uint32_t(job) / per_sentence / heads);
      const int head = uint32_t(job) / per_sentence % heads, query = uint32_t(job) % per_sentence * 16;
      if (query < sentence.queries) f(sentence, head, query, Index(at(k, sentence, head, query)));
    }
  }
};

template <int Width>
__global__ void start_attention_strips_kernel(HEED_PARAMETER AttentionBackward b, Strips strips) {
  const Attention& f = b.forward;
  const WarpTile<16, Width> dy{shared_memory()}, y{shared_memory() + WarpTile<16, Width>::kBytes};
  strips.each(f, [&](const Sentence& sentence, int head, int query, Index strip) {
    __syncwarp();  // the tiles' last contents have been used
    dy.load(sentence.query_rows<BFloat16>(f, b.dy, head), query);
    y.load(sentence.query_rows<BFloat16>(f, f.y, head), query);
    cp_async_commit();
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) strips.dq[(strip * (Width / 8) + j) * 32 + threadIdx.x] = {};
    float* const notes = strips.notes + strip * 32;
    if (threadIdx.x < 16 && query + int(threadIdx.x) < sentence.queries) {
      const float* const saved =
          f.statistics.at<float>() + sentence.query_row(f, f.statistics, head, query + threadIdx.x);
      notes[2 * threadIdx.x] = saved[0] * kLog2E - log2f(saved[f.statistics.strides[3]]);
    }
    cp_async_wait<0>();
    __syncwarp();
    float mean[2];
    dy.row_products(y, mean);
    if (threadIdx.x % 4 < 2)
      notes[2 * (threadIdx.x / 4 + threadIdx.x % 4 * 8) + 1] = threadIdx.x % 4 ? mean[1] : mean[0];
  });
}

template <int Width>
__global__ void finish_attention_strips_kernel(HEED_PARAMETER AttentionBackward b, Strips strips) {
  const Attention& f = b.forward;
  strips.each(f, [&](const Sentence& sentence, int head, int query, Index strip) {
    Sums<16, Width> dq;
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) {
      const Sixteen<float> sums = strips.dq[(strip * (Width / 8) + j) * 32 + threadIdx.x];
#pragma unroll
      for (int e = 0; e < 4; ++e) dq.values[0][j][e] = sums.values[e] * float(f.scale);
    }
    WarpTile<16, Width>{shared_memory()}.store(dq, sentence.query_rows<BFloat16>(f, b.dq, head), query);
  });
}

struct Maps {
  CUtensorMap q, k, v, dy, dq;
};

template <class T>
struct alignas(8) Two {
  T values[2];
};

// What the multiplying warps need to know of each query in a step. The bits say which of 32 keys dropout keeps.
template <int Width>
struct Notes {
  Two<float> divisors[kQueries<Width> / 2], means[kQueries<Width> / 2];
  Two<uint32_t> kept[kLongTile / 32][kQueries<Width> / 2];
};

// V, K, two stages each of Q, dY, dS and the notes, and a box for each warp's results. Where there is room, the next
// tile's K can arrive while this one's is in use.
constexpr int kBoxBytes = 16 * 64 * 4;
template <int Width>
constexpr int kKeyStages = Width == 64 ? 2 : 1;
template <int Width>
constexpr int kTileBytes = ((1 + kKeyStages<Width>)*kLongTile * Width + 2 * kQueries<Width> * (2 * Width + kLongTile)) *
                               2 +
                           kLongWarps* kBoxBytes + 2 * sizeof(Notes<Width>);
template <int Width>
constexpr int kSharedBytes = 1024 + kTileBytes<Width> + 256;

#if HEED_HOPPER
constexpr int kNotingWarps = 3;

template <int Width>
struct Shared {
  using K = Tiles<0, kTileBytes<Width>, kKeyStages<Width>, kLongTile, Width>;
  using V = Tiles<K::kEnd, K::kBarriersEnd, 1, kLongTile, Width>;
  using Q = Tiles<V::kEnd, V::kBarriersEnd, 2, kQueries<Width>, Width>;
  using DY = Tiles<Q::kEnd, Q::kBarriersEnd, 2, kQueries<Width>, Width>;
  using DS = Tiles<DY::kEnd, DY::kBarriersEnd, 2, kLongTile, kQueries<Width>>;
  using N = Buffers<DS::kEnd + kLongWarps * kBoxBytes, DS::kBarriersEnd, 2, sizeof(Notes<Width>)>;

  static HEED_DEVICE uint32_t landing() { return shared_address(aligned_memory()) + N::kBarriersEnd; }
  static HEED_DEVICE char* box(int warp) { return aligned_memory() + DS::kEnd + warp * kBoxBytes; }
  static HEED_DEVICE Notes<Width>& notes(uint32_t step) { return *reinterpret_cast<Notes<Width>*>(N::pointer(step)); }
};

// Calls visit(head, first query, whether it is the last) for each step that a tile of keys takes.
template <int Width, class F>
HEED_DEVICE void each_step(const Attention& f, const Sentence& sentence, int key_head, int group, int key, F visit) {
  const int first = sentence.first_to_see(f, key) & -16;
#pragma unroll 1
  for (int head = key_head * group, query = first; head < (key_head + 1) * group;) {
    visit(head, query, query + kQueries<Width> >= sentence.queries && head + 1 == (key_head + 1) * group);
    query += kQueries<Width>;
    if (query >= sentence.queries) query = first, ++head;
  }
}

HEED_DEVICE bool has_steps(const Sentence& sentence, int key) {
  return key < sentence.live_keys && sentence.queries > 0;
}

template <int Width>
HEED_DEVICE void feed(const Attention& f, const Maps& maps, const TileJobs& jobs) {
  using S = Shared<Width>;
  Loader loader{S::landing()};
  uint32_t tile = 0, step = 0;
  jobs.each<true>(f, [&](const Sentence& sentence, int key_head, int key) {
    if (!has_steps(sentence, key)) return;
    const int batch = f.query_offsets ? 0 : int(sentence.number);
    loader.load(typename S::K{}, tile, maps.k, batch, key_head, sentence.first_key + key, sentence.live_keys - key);
    loader.load(typename S::V{}, tile++, maps.v, batch, key_head, sentence.first_key + key, sentence.live_keys - key);
    each_step<Width>(f, sentence, key_head, jobs.group, key, [&](int head, int query, bool) {
      const int row = sentence.first_query + query, live = sentence.queries - query;
      loader.load(typename S::Q{}, step, maps.q, batch, head, row, live);
      loader.load(typename S::DY{}, step++, maps.dy, batch, head, row, live);
    });
  });
}

// The other warps of the third warpgroup write the notes. A draw of dropout runs along the keys, across the threads
// that hold Pᵀ, so it is made here.
template <int Width, bool Drops>
HEED_DEVICE void take_notes(const Attention& f, const WeightDropper& dropper, const Strips& strips,
                            const TileJobs& jobs) {
  using S = Shared<Width>;
  uint32_t step = 0;
  jobs.each<true>(f, [&](const Sentence& sentence, int key_head, int key) {
    if (!has_steps(sentence, key)) return;
    each_step<Width>(f, sentence, key_head, jobs.group, key, [&](int head, int query, bool) {
      const int own = fresh(threadIdx.x) - 32 * (kLongWarps + 1);
      Sixteen<float> pair = {{INFINITY, 0, INFINITY, 0}};  // which gives a query past the end no weight
      if (own < kQueries<Width> / 2 && query + 2 * own < sentence.queries) {
        pair =
            reinterpret_cast<const Sixteen<float>*>(strips.notes)[Index(strips.at(f, sentence, head, query)) * 8 + own];
        if (query + 2 * own + 1 == sentence.queries) pair.values[2] = INFINITY;
      }
      S::N::await_empty(step);
      if (own < kQueries<Width> / 2) {
        S::notes(step).divisors[own] = {{pair.values[0], pair.values[2]}};
        S::notes(step).means[own] = {{pair.values[1], pair.values[3]}};
      }
#pragma unroll 1
      for (int i = own; Drops && i < kLongTile / 32 * kQueries<Width>; i += 32 * kNotingWarps) {
        const int row = i % kQueries<Width>, part = i / kQueries<Width>;
        uint32_t bits = 0;
#pragma unroll 1
        for (int t = 3; t >= 0; --t) {
          bits <<= 2;
          dropper.draw(WeightDropper::row(f, sentence, head, query + row), key + 32 * part, t,
                       [&](int w, int e, bool kept) { bits |= uint32_t(kept) << (8 * w + e); });
        }
        S::notes(step).kept[part][row / 2].values[row % 2] = bits;
      }
      __syncwarp();
      if (threadIdx.x % 32 == 0) mbarrier_arrive(S::N::full(step));
      ++step;
    });
  });
}

template <int Width, bool Drops>
struct Multiplier {
  using S = Shared<Width>;
  using Scores = Sums<16, kQueries<Width>>;
  using Fragments = uint32_t[kQueries<Width> / 16][4];

  const Attention& f;
  const float kept_scale;
  const int warp;
  uint32_t tile = 0, step = 0;

  const int side = warp / 4;
  const Turns turns{side};
  // This warpgroup's corner of dQ.
  const int dq_row = Width == 64 ? 64 * side : 0, dq_column = Width == 64 ? 0 : 64 * side;

  HEED_DEVICE void take_step(const Sentence& sentence, int query, int key, bool last, Sums<16, Width>& dk,
                             Sums<16, Width>& dv, const CUtensorMap& map, uint32_t strip) {
    Scores scores, slopes;
    S::Q::await(step), S::DY::await(step), S::N::await(step);
    turns.await();
    start_times_transposed<Width>(scores, typename S::K{}, tile, 64 * side, typename S::Q{}, step);
    start_times_transposed<Width>(slopes, typename S::V{}, tile, 64 * side, typename S::DY{}, step);
    turns.pass();
    wgmma_wait<1>();
    pin(scores.flat());
    Fragments p, ds;
    hide(scores, sentence, query, key + 16 * warp);
    weigh(scores, p);
    await_box();  // ptxas moves the wait for dP up as far as the last branch, so this is a good place for one
    wgmma_wait<0>();
    pin(slopes.flat());
    through_softmax(p, slopes, ds);
    S::N::release(step);
    if (last) S::V::release(tile);

    turns.await();
    start_adding(dv, p, typename S::DY{}, step);
    start_adding(dk, ds, typename S::Q{}, step);
    Sums<16, 64> dq;
    S::DS::await(step);
    wgmma_fence();
#pragma unroll
    for (int k = 0; k < kLongTile; k += 16) {
      wgmma<true, true>(dq.flat(), S::DS::template operand<Major::MN>(step, dq_row, k),
                        S::K::template operand<Major::MN>(tile, dq_column, k), k > 0);
    }
    wgmma_commit();
    turns.pass();
    wgmma_wait<0>();
    pin(dq.flat()), pin(dk.flat()), pin(dv.flat());
    S::Q::release(step), S::DY::release(step++);
    const int own_strip = dq_row / 16 + warp % 4;
    if (query + 16 * own_strip < sentence.queries) send(dq, map, (strip + own_strip) * (Width / 64) + dq_column / 64);
  }

  // Puts −∞ in Sᵀ where a query may not attend, for this warp's 16 keys from `key` on.
  HEED_DEVICE void hide(Scores& s, const Sentence& sentence, int query, int key) const {
    if (key + 16 <= sentence.visible_keys(f, query)) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int own = key + s.row(i);
      const int hidden = own < sentence.live_keys ? sentence.first_to_see(f, own) - query - s.column(0) : INT32_MAX;
#pragma unroll
      for (int j = 0; j < kQueries<Width> / 4; ++j) {
        if (j / 2 * 8 + j % 2 < hidden) s.pair(i, j / 2)[j % 2] = -INFINITY;
      }
    }
  }

  // Turns Sᵀ into Pᵀ. It is rounded at once, because there are not the registers to hold it in float32 beside dSᵀ.
  HEED_DEVICE void weigh(Scores& s, Fragments& p) const {
    const float scale = float(f.scale) * kLog2E;
    const uint32_t quarter = fresh(threadIdx.x) % 4;
    s.each_pair([&](int i, int j, float x, float y) {
      const Two<float> divisors = S::notes(step).divisors[4 * j + quarter];
      x = fast_exp2(fmaf(x, scale, -divisors.values[0])), y = fast_exp2(fmaf(y, scale, -divisors.values[1]));
      p[j / 2][j % 2 * 2 + i] = fresh(pack_bfloat16(x, y));
    });
  }

  // Applies dropout to Pᵀ and gives dSᵀ, both without their constant factors, and shares this warp's rows of dSᵀ. That
  // stage is free, since every warp had read it before it wrote the other.
  HEED_DEVICE void through_softmax(Fragments& p, Scores& slopes, Fragments& ds) const {
    const Notes<Width>& notes = S::notes(step);
    const uint32_t lane = fresh(threadIdx.x) % 32, own = swizzled(16 * warp + lane % 16, lane / 16 * 16);
    slopes.each_pair([&](int i, int j, float x, float y) {
      const Two<float> means = notes.means[4 * j + lane % 4];
      const Two<uint32_t> bits = Drops ? notes.kept[warp / 2][4 * j + lane % 4] : Two<uint32_t>{};
      uint32_t& weights = p[j / 2][j % 2 * 2 + i];
      const auto apply = [&](int e, float slope) {
        const uint32_t half = e ? 0xffff0000 : 0xffff;
        const float weight = bit_cast<float>(e ? weights & half : weights << 16), mean = means.values[e];
        if (!Drops) return weight * (slope - mean);
        const bool kept = bits.values[e] & 1u << (warp % 2 * 16 + 8 * i + lane / 4);
        if (!kept) weights &= ~half;
        return weight * fmaf(kept ? slope : 0, kept_scale, -mean);
      };
      x = apply(0, x), y = apply(1, y);
      ds[j / 2][j % 2 * 2 + i] = pack_bfloat16(x, y);
      // Storing as it goes keeps ptxas from reading all the notes at once, into registers that it does not have.
      if (i == 1 && j % 2 == 1) stmatrix(S::DS::at(step) + (own ^ j / 2 % 4 * 32) + j / 8 * kLongTile * 128, ds[j / 2]);
    });
    fence_proxy_async();
    __syncwarp();
    if (lane == 0) mbarrier_arrive(S::DS::full(step));
  }

  // Returns once TMA has read what this warp last sent.
  HEED_DEVICE void await_box() const {
    if (threadIdx.x % 32 == 0) tma_store_wait_read<0>();
    __syncwarp();
  }

  // Adds 16 × 64 sums to memory, after await_box. The box is swizzled so that they arrive in the order of the
  // registers.
  HEED_DEVICE void send(Sums<16, 64>& dq, const CUtensorMap& map, uint32_t place) const {
    const uint32_t lane = fresh(threadIdx.x) % 32;
    const uint32_t box = shared_address(S::box(warp)), own = swizzled(lane / 8, lane % 8 * 16);
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float* const x = dq.values[0][j];
      store_shared(box + (own ^ j % 2 * 64) + 512 * j, x[0], x[1], x[2], x[3]);
    }
    fence_proxy_async();
    __syncwarp();
    if (lane == 0) tma_add(map, box, 0, 32 * place), tma_store_commit();
  }

  HEED_DEVICE void run(const AttentionBackward& b, const Maps& maps, const Strips& strips, const TileJobs& jobs) {
    turns.begin();
    jobs.each<true>(f, [&](const Sentence& sentence, int key_head, int key) {
      Sums<16, Width> dk, dv;
      if (has_steps(sentence, key)) {
        S::K::await(tile), S::V::await(tile);
        each_step<Width>(f, sentence, key_head, jobs.group, key, [&](int head, int query, bool last) {
          take_step(sentence, query, key, last, dk, dv, maps.dq, strips.at(f, sentence, head, query));
        });
        S::K::release(tile++);
      }
      const auto store = [&](Sums<16, Width>& sums, float factor, const View& view) {
        sums.each_pair([&](int, int, float& x, float& y) { x *= factor, y *= factor; });
        WarpTile<16, Width>{S::box(warp)}.store(sums, sentence.all_key_rows(f, view, key_head), key + 16 * warp);
      };
      await_box();
      store(dk, float(f.scale), b.dk);
      store(dv, Drops ? kept_scale : 1, b.dv);
    });
    turns.end();
  }
};
#endif

template <int Width, bool Drops>
__global__ void __launch_bounds__(kLongThreads, 1)
    long_attention_backward_kernel(HEED_PARAMETER Maps maps, HEED_PARAMETER AttentionBackward b, WeightDropper dropper,
                                   Strips strips, TileJobs jobs) {
#if HEED_HOPPER
  using S = Shared<Width>;
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);  // the shuffle tells the compiler that it is uniform
  if (threadIdx.x == 0) {
    S::K::init(), S::V::init(), S::Q::init(), S::DY::init(), S::DS::init(kLongWarps), S::N::init(kNotingWarps);
    mbarrier_init(S::landing(), 1);
    fence_proxy_async();
  }
  __syncthreads();
  if (warp >= kLongWarps) {
    shrink_registers<40>();
    if (warp == kLongWarps) {
      feed<Width>(b.forward, maps, jobs);
    } else {
      take_notes<Width, Drops>(b.forward, Drops ? dropper.resolved() : dropper, strips, jobs);
    }
  } else {
    grow_registers<232>();
    Multiplier<Width, Drops>{b.forward, dropper.scale, warp}.run(b, maps, strips, jobs);
  }
#else
  __trap();  // only a driver forced to compile the sm_80 code for a Hopper card gets here
#endif
}

template <int Width>
bool try_width(const Gpu& gpu, const AttentionBackward& b) {
  const Attention& f = b.forward;
  const Index heads = f.q.shape[1], sentences = sentence_count(f), per_sentence = ceil_div(most_queries(f), 16);
  const Index per_head = f.query_offsets ? f.q.shape[2] / 16 + sentences : sentences * per_sentence;
  const Index rows = heads * per_head * Width / 2;  // of 32 sums
  if (!has_aligned_rows(b, Width) || most(rows, sentences * heads * per_sentence) >= 1 << 30) return false;

  prepare_sentences(gpu, f, b.dq, b.dk, b.dv);
  const Temporary dq(gpu, DType::Float32, {rows, 32}), notes(gpu, DType::Float32, {heads * per_head, 32});
  const Strips strips{dq.at<Sixteen<float>>(), notes.at<float>(), uint32_t(per_head), uint32_t(per_sentence)};
  const auto over_strips = [&](auto kernel) {
    gpu.launch(kernel, sentences * heads * per_sentence, 32, 2 * WarpTile<16, Width>::kBytes, b, strips);
  };
  const Maps maps{tensor_map(f.q, kQueries<Width>), tensor_map(f.k, kLongTile), tensor_map(f.v, kLongTile),
                  tensor_map(b.dy, kQueries<Width>), tensor_map(Matrix<float>{dq.at<float>(), rows, 32, 32, 1}, 32)};
  const TileJobs jobs(f, most_keys(f), f.k.shape[1]);
  over_strips(start_attention_strips_kernel<Width>);
  gpu.launch(f.dropout ? long_attention_backward_kernel<Width, true> : long_attention_backward_kernel<Width, false>,
             jobs.blocks(gpu, f), kLongThreads, kSharedBytes<Width>, maps, b, WeightDropper(f.dropout), strips, jobs);
  over_strips(finish_attention_strips_kernel<Width>);
  return true;
}

}  // namespace

bool try_hopper_attention(const Gpu& gpu, const AttentionBackward& b) {
  return is_long(gpu, b.forward) && fits_tma(b.dy) && (try_width<64>(gpu, b) || try_width<128>(gpu, b));
}

}  // namespace heed::cuda

// What Hopper's two attention kernels share: how work is dealt out, and the rings that tiles arrive through.
//
// A block has two warpgroups that multiply, 64 rows of a tile each, and a third that feeds them. All three walk the
// same list of tiles, so the next tile's operands arrive while the last one's results leave.
#pragma once

#include "cuda/attention.cuh"
#include "cuda/hopper/tensor_map.cuh"
#include "cuda/warp_tile.cuh"

namespace heed::cuda {

constexpr int kLongTile = 128, kLongThreads = 384, kLongWarps = 8;  // the warps that multiply

// The row maximum is taken before scaling, so the scale must not turn it into the minimum.
inline bool is_long(const Gpu& gpu, const Attention& k) {
  const Index tiles = sentence_count(k) * k.q.shape[1] * ceil_div(most(most_queries(k), most_keys(k)), kLongTile);
  return gpu.hopper && !k.mask && !k.window && k.softcap == 0 && float(k.scale) > 0 && fits_tma(k.q) && fits_tma(k.k) &&
         fits_tma(k.v) && least(most_queries(k), most_keys(k)) > 0 && tiles > 0 && tiles < 1 << 30;
}

// A job is a tile of 128 rows of one head. Causal tiles differ in cost, so then it is a tile from each end.
struct TileJobs {
  uint32_t count, per_head, heads, group;
  bool paired;

  TileJobs(const Attention& k, Index longest, Index head_count)
      : per_head(uint32_t(ceil_div(longest, k.causal ? 2 * kLongTile : kLongTile))),
        heads(uint32_t(head_count)),
        group(uint32_t(k.q.shape[1] / k.k.shape[1])),
        paired(k.causal) {
    count = uint32_t(sentence_count(k)) * heads * per_head;
  }

  // Equal jobs are shared between blocks that stay. Unequal ones are left to the hardware to deal out.
  Index blocks(const Gpu& gpu, const Attention& k) const {
    return k.query_offsets || k.key_lengths ? count : least(count, gpu.processors);
  }

  // Calls f(sentence, head, first row) for each of this block's tiles, of the queries or of the keys.
  template <bool OfKeys, class F>
  HEED_DEVICE void each(const Attention& k, F f) const {
#pragma unroll 1
    for (uint32_t turn = 2 * blockIdx.x; turn < 2 * count; turn += !paired    ? 2 * gridDim.x
                                                                   : turn % 2 ? 2 * gridDim.x - 1
                                                                              : 1) {
      const uint32_t matrix = turn / 2 / per_head;
      const Sentence sentence(k, matrix / heads);
      const int near = turn / 2 % per_head;
      const int far = ((OfKeys ? sentence.keys : sentence.queries) + kLongTile - 1) / kLongTile - 1 - near;
      if (turn % 2 ? near < far : far >= (paired ? near : 0))
        f(sentence, int(matrix % heads), (turn % 2 ? near : far) * kLongTile);
    }
  }
};

#if HEED_HOPPER
// The block's shared memory, from its first multiple of 1024 bytes.
HEED_DEVICE char* aligned_memory() { return shared_memory() + (0 - shared_address(shared_memory())) % 1024; }

// Buffers that are filled and read in turn, from byte `Start` of the aligned memory, with their barriers from byte
// `Barriers`. The i-th filling uses buffer i % Stages, in phase i / Stages of its barriers.
template <int Start, int Barriers, int Stages, int Bytes>
struct Buffers {
  static constexpr int kEnd = Start + Stages * Bytes, kBarriersEnd = Barriers + Stages * 16;

  static HEED_DEVICE char* pointer(uint32_t i) { return aligned_memory() + Start + i % Stages * Bytes; }
  static HEED_DEVICE uint32_t at(uint32_t i) { return shared_address(aligned_memory()) + Start + i % Stages * Bytes; }
  static HEED_DEVICE uint32_t full(uint32_t i) { return shared_address(aligned_memory()) + Barriers + i % Stages * 16; }
  static HEED_DEVICE uint32_t empty(uint32_t i) { return full(i) + 8; }

  static HEED_DEVICE void init(int fillers = 1) {
    for (int i = 0; i < Stages; ++i) mbarrier_init(full(i), fillers), mbarrier_init(empty(i), kLongWarps);
  }
  static HEED_DEVICE void await_empty(uint32_t i) { mbarrier_wait(empty(i), (i / Stages + 1) % 2); }
  static HEED_DEVICE void await(uint32_t i) { mbarrier_wait(full(i), i / Stages % 2); }
  static HEED_DEVICE void release(uint32_t i) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) mbarrier_arrive(empty(i));
  }
};

// Such buffers for tiles of Rows × Width.
template <int Start, int Barriers, int Stages, int Rows, int Width>
struct Tiles : Buffers<Start, Barriers, Stages, Rows * Width * 2> {
  template <Major major>
  static HEED_DEVICE uint64_t operand(uint32_t i, int mn, int k) {
    return descriptor<major>(Tiles::at(i), Rows, mn, k);
  }
};

// The warp that fills tiles by TMA.
//
// Past a sentence's end lie padding or other sentences, which TMA does not clip. Their weights are zero, but zero times
// NaN is not. So such a tile lands on a barrier of this warp's own, and is handed over with those rows cleared.
struct Loader {
  uint32_t landing, landings = 0;

  // Fills a buffer from `row` of a matrix on. The first `live` rows are wanted.
  template <int Start, int Barriers, int Stages, int Rows, int Width>
  HEED_DEVICE void load(Tiles<Start, Barriers, Stages, Rows, Width> tiles, uint32_t i, const CUtensorMap& map,
                        int batch, int head, int row, int live = Rows) {
    const uint32_t barrier = live < Rows ? landing : tiles.full(i);
    tiles.await_empty(i);
    if (elected()) {
      mbarrier_arrive_expecting(barrier, Rows * Width * 2);
#pragma unroll
      for (int x = 0; x < Width; x += 64) tma_load(tiles.at(i) + x * Rows * 2, map, barrier, x, row, head, batch);
    }
    if (live >= Rows) return;
    const int lane = fresh(threadIdx.x) % 32;
    mbarrier_wait(landing, landings++ % 2);
#pragma unroll 1
    for (int rows = live & -4; rows < Rows; rows += 4) {
#pragma unroll
      for (int x = 0; x < Width; x += 64) {
        if (rows + lane / 8 >= live) store_shared(tiles.at(i) + x * Rows * 2 + 128 * rows + 16 * lane, 0, 0, 0, 0);
      }
    }
    fence_proxy_async();
    __syncwarp();
    if (lane == 0) mbarrier_arrive(tiles.full(i));
  }
};

// The two warpgroups take turns to start their products, so that one's softmax hides behind the other's.
struct Turns {
  int side;

  HEED_DEVICE void await() const { barrier_sync(1 + side, 32 * kLongWarps); }
  HEED_DEVICE void pass() const { barrier_arrive(2 - side, 32 * kLongWarps); }
  // Side 0 goes first, and at the end takes the last pass, which leaves the barriers balanced.
  HEED_DEVICE void begin() const {
    if (side == 1) pass();
  }
  HEED_DEVICE void end() const {
    if (side == 0) await();
  }
};

// Starts sums = 64 rows of a from `row` on, times the transpose of b.
template <int Width, int Count, class A, class B>
HEED_DEVICE void start_times_transposed(Sums<16, Count>& sums, A a, uint32_t i, int row, B b, uint32_t j) {
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < Width; k += 16) {
    wgmma<false, false>(sums.flat(), a.template operand<Major::K>(i, row, k), b.template operand<Major::K>(j, 0, k),
                        k > 0);
  }
  wgmma_commit();
}

// Starts sums += a · b, with a in registers.
template <int Width, int Steps, class B>
HEED_DEVICE void start_adding(Sums<16, Width>& sums, const uint32_t (&a)[Steps][4], B b, uint32_t j) {
  pin(sums.flat());
  wgmma_fence();
#pragma unroll
  for (int k = 0; k < Steps; ++k) wgmma<true>(sums.flat(), a[k], b.template operand<Major::MN>(j, 0, 16 * k), true);
  wgmma_commit();
}
#endif

}  // namespace heed::cuda

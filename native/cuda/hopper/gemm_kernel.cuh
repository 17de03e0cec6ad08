// The three products of a linear layer on Hopper, in bfloat16, with no transposes. Bound by the tensor cores.
//
//   y  = x · wᵀ     both along k        dx = dy · w     w along n        dw = dyᵀ · x     both across k
//
// One block stays on each processor. In it, one thread keeps a ring of 128 × Columns × 64 stages full by TMA, and two
// warpgroups multiply 64 × Columns each by wgmma. Ragged edges need no code, since TMA pads loads and clips stores.
// For ReLU's gradient, the activations follow a tile's operands through the same ring.
//
// For dw, three warps that would be idle save a layer three launches. Two sum the columns of dy as it passes through
// the ring, which is the bias's gradient. The third clears what is added to, while the first tile is multiplied.
#pragma once

#include "cuda/hopper/tensor_map.cuh"
#include "cuda/pack.cuh"

namespace heed::cuda::hopper_gemm {

constexpr int kRows = 128, kDepth = 64, kThreads = 384, kMultiplyingWarps = 8, kSummingWarps = kRows / 64;
constexpr int kPanelBytes = kRows * 128, kRingBytes = 192 << 10;
// A warp sends its 16 rows of c out 128 bytes at a time, through the two boxes that the stages leave room for.
constexpr int kBoxBytes = 16 * 128, kBoxes = 2;
constexpr int kSharedBytes = 227 << 10;

// How many tiles c has, how many steps of kDepth each takes, and between how many jobs those are split.
struct Schedule {
  int columns, down, across, steps, splits;

  HEED_INLINE int size() const { return down * across * splits; }
};

struct Epilogue {
  View bias;
  bool wide;    // c is float32. Only a bfloat16 c can be rectified or gated
  bool adds;    // to c, atomically
  bool stacks;  // each split's sums go below those of the one before
  bool relu, gated;
};

// What the blocks add to together.
struct Totals {
  float* c;
  Index row_stride;
  int rows, columns;  // of c to clear: no columns if it is stored to, or holds an earlier sum
  float* sums;        // of the rows of a, or null
  SharedWork* clearing;

  HEED_INLINE bool need_clearing() const { return columns > 0 || sums; }
};

struct Maps {
  CUtensorMap a, b, c, gate;
};

#if HEED_HOPPER
struct Job {
  int row, column, split, first_step, end_step;
};

// Jobs are numbered so that those running together share operands in L2: down a band of rows, across, then along k.
HEED_DEVICE Job job_of(Schedule s, int number) {
  constexpr int kBand = 16;
  const int split = number / (s.down * s.across), tile = number % (s.down * s.across);
  const int top = tile / (kBand * s.across) * kBand, within = tile % (kBand * s.across),
            height = min(kBand, s.down - top);
  return {(top + within % height) * kRows, within / height * s.columns, split, s.steps * split / s.splits,
          s.steps * (split + 1) / s.splits};
}

// The layout of shared memory. A block's i-th step uses stage i % kStages, in phase i / kStages of its two barriers.
template <int Columns>
struct Ring {
  static constexpr int kStageBytes = kPanelBytes + Columns * kDepth * 2, kStages = kRingBytes / kStageBytes;
  static constexpr int kGatePanels = Columns == 64 ? 1 : 2;  // of 64 columns, in one stage
  static constexpr int kBiases = kRingBytes + kMultiplyingWarps * kBoxes * kBoxBytes, kBarriers = kBiases + 8 * Columns;
  static_assert(1024 - 128 + kBarriers + 16 * kStages + 8 <= kSharedBytes);

  uint32_t base = (shared_address(shared_memory()) + 1023) & ~1023u;

  HEED_DEVICE uint32_t stage(uint32_t i) const { return base + i % kStages * kStageBytes; }
  HEED_DEVICE uint32_t box(int warp, int part) const {
    return base + kRingBytes + (warp * kBoxes + part % kBoxes) * kBoxBytes;
  }
  HEED_DEVICE char* pointer(uint32_t address) const {
    return shared_memory() + (address - shared_address(shared_memory()));
  }
  HEED_DEVICE float* bias(int warp) const {
    return reinterpret_cast<float*>(pointer(base + kBiases)) + warp / 4 * Columns;
  }
  HEED_DEVICE uint32_t full(uint32_t i) const { return base + kBarriers + i % kStages * 16; }
  HEED_DEVICE uint32_t empty(uint32_t i) const { return full(i) + 8; }
  HEED_DEVICE uint32_t cleared() const { return base + kBarriers + kStages * 16; }  // has one phase

  HEED_DEVICE void start_filling(uint32_t i, int bytes) const {
    mbarrier_wait(empty(i), (i / kStages + 1) % 2);  // passes at once on the first lap
    mbarrier_arrive_expecting(full(i), bytes);
  }
  HEED_DEVICE void wait(uint32_t i) const { mbarrier_wait(full(i), i / kStages % 2); }
  HEED_DEVICE void release(uint32_t i) const {
    if (threadIdx.x % 32 == 0) mbarrier_arrive(empty(i));
  }
};

template <Major major, int Extent>
HEED_DEVICE void load_operand(uint32_t to, const CUtensorMap& map, uint32_t barrier, int mn, int k) {
  if constexpr (major == Major::K) {
    tma_load(to, map, barrier, k, mn);
  } else {
    for (int i = 0; i < Extent; i += 64) tma_load(to + i * kDepth * 2, map, barrier, mn + i, k);
  }
}

// A warpgroup copies a tile's bias to shared memory, with the four values that a thread needs of each 16 side by side.
template <int Columns>
HEED_DEVICE void share_bias(float* to, const View& bias, int warp, Job job) {
  const int own = threadIdx.x % 128 * 2, at = job.column + own;
  const auto value = [&](int i) { return job.split == 0 && own < Columns && i < bias.shape[0] ? get(bias, i) : 0; };
  const float pair[] = {value(at), value(at + 1)};
  barrier_sync(1 + warp / 4, 128);  // the last tile's has been read
  if (own < Columns) to += own / 16 * 16 + own % 8 * 2 + own % 16 / 8 * 2, to[0] = pair[0], to[1] = pair[1];
  barrier_sync(1 + warp / 4, 128);
}

template <int Count>
HEED_DEVICE void add_bias(float (&sums)[Count], const float* bias) {
  uint32_t four[4];
#pragma unroll
  for (int e = 0; e < Count; ++e) {
    if (e % 8 == 0) load_chunk(four, bias + 2 * e + threadIdx.x % 4 * 4);
    sums[e] += bit_cast<float>(four[e % 8 / 4 * 2 + e % 2]);
  }
}

// One warp of each block helps to clear the totals, and returns once all of them are clear. Pieces go to whoever asks
// next, so it waits only for blocks that are running, however few fit the GPU at once. Each counter is raised once for
// each piece and once more for each block, and so wraps to zero for the next launch.
HEED_DEVICE void clear(const Totals& totals) {
  const uint32_t lane = threadIdx.x % 32, pieces = gridDim.x, last = pieces + gridDim.x - 1, zeros[4] = {};
  const auto take = [&] {
    return __shfl_sync(kWholeWarp, lane == 0 ? atomicInc(&totals.clearing->taken, last) : 0, 0);
  };
  for (uint32_t piece = take(); piece < pieces; piece = take()) {
#pragma unroll 1
    for (int row = piece; row < totals.rows; row += pieces) {
      for (int at = 4 * lane; at < totals.columns; at += 128)
        store_chunk(totals.c + row * totals.row_stride + at, zeros);
      if (totals.sums && lane == 0) totals.sums[row] = 0;
    }
    __threadfence();
    __syncwarp();
    if (lane == 0) __threadfence(), atomicInc(&totals.clearing->done, last);
  }
  if (lane != 0) return;
  while (atomicAdd(&totals.clearing->done, 0u) < pieces) continue;
  __threadfence();
  atomicInc(&totals.clearing->done, last);
}

// A warp adds up one panel of a, 64 of its rows, in each job's stages. The tiles side by side take turns at the steps.
template <int Columns>
HEED_DEVICE void sum_panel(Ring<Columns> ring, Schedule schedule, const Totals& totals, int panel) {
  const int lane = threadIdx.x % 32;
  uint32_t i = 0;
  for (int number = blockIdx.x; number < schedule.size(); number += gridDim.x) {
    const Job job = job_of(schedule, number);
    Pack<kPack> total = 0;
    for (int step = job.first_step, own = step + job.column / Columns; step < job.end_step; ++step, ++i) {
      ring.wait(i);
      if (step == own) {
        own += schedule.across;
        const Row stage(ring.pointer(ring.stage(i) + panel * kDepth * 128), false);
#pragma unroll 2
        for (int k = lane / 8; k < kDepth; k += 4) total = total + At<kPack>{swizzled(k, lane % 8 * 16) / 2}(stage);
      }
      __syncwarp();
      ring.release(i);
    }
    mbarrier_wait(ring.cleared(), 0);
#pragma unroll
    for (int e = 0; e < kPack; ++e) {
      float sum = total[e] + __shfl_xor_sync(kWholeWarp, total[e], 8);
      sum += __shfl_xor_sync(kWholeWarp, sum, 16);
      const int row = job.row + 64 * panel + lane * kPack + e;
      if (lane < 8 && row < totals.rows) atomicAdd(totals.sums + row, sum);
    }
  }
}

// Each warp finishes and sends its own rows, so the epilogue has no barrier across the block. `i` counts the ring's
// steps, and `sent` the warp's boxes.
template <class Out, int Columns>
HEED_DEVICE void store_rows(const CUtensorMap& map, Ring<Columns> ring, const float (&sums)[Columns / 2],
                            const Epilogue& epilogue, int warp, int row, int column, uint32_t& i, uint32_t& sent) {
  constexpr int kBoxColumns = 128 / sizeof(Out), kEach = kBoxColumns / 2, kGatePanels = Ring<Columns>::kGatePanels;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int part = 0; part < Columns / kBoxColumns; ++part, ++sent) {
    const float* const x = sums + part * kEach;
    const uint32_t box = ring.box(warp, sent);
    if (lane == 0) tma_store_wait_read<kBoxes - 1>();
    __syncwarp();
    if constexpr (std::is_same_v<Out, float>) {
#pragma unroll
      for (int e = 0; e < kEach; e += 2) {
        store_shared(box + swizzled(lane / 4 + e % 4 * 4, e / 4 * 32 + lane % 4 * 8), x[e], x[e + 1]);
      }
    } else {
      const auto place = [&](int quarter) { return swizzled(lane % 16, 32 * quarter + lane / 16 * 16); };
      uint32_t pairs[4][4], gate[4];
#pragma unroll
      for (int p = 0; p < 16; ++p) pairs[p / 4][p % 4] = pack_bfloat16(x[2 * p], x[2 * p + 1]);
      if (epilogue.relu) {
#pragma unroll
        for (int p = 0; p < 16; ++p) pairs[p / 4][p % 4] &= above_zero(pairs[p / 4][p % 4]);
      } else if (epilogue.gated) {
        if (part % kGatePanels == 0) ring.wait(i);
        const uint32_t own_rows = ring.stage(i) + part % kGatePanels * kPanelBytes + warp * kBoxBytes;
#pragma unroll
        for (int p = 0; p < 16; ++p) {
          if (p % 4 == 0) ldmatrix<false>(gate, own_rows + place(p / 4));
          pairs[p / 4][p % 4] &= above_zero(gate[p % 4]);
        }
      }
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) stmatrix(box + place(quarter), pairs[quarter]);
    }
    fence_proxy_async();
    __syncwarp();
    if (sizeof(Out) == 2 && epilogue.gated && (part + 1) % kGatePanels == 0) ring.release(i++);
    if (lane != 0) continue;
    const int left = column + part * kBoxColumns;
    epilogue.adds ? tma_add(map, box, left, row) : tma_store(map, box, left, row);
    tma_store_commit();
  }
}
#endif

template <Major MajorA, Major MajorB, int Columns>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_gemm_kernel(HEED_PARAMETER Maps maps, Schedule schedule, HEED_PARAMETER Epilogue epilogue,
                       HEED_PARAMETER Totals totals) {
#if HEED_HOPPER
  const Ring<Columns> ring;
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);  // the shuffle tells the compiler that it is uniform
  const bool clears = MajorA == Major::MN && totals.need_clearing(), summed = clears && totals.sums;
  if (threadIdx.x == 0) {
    mbarrier_init(ring.cleared(), 1);
    for (int i = 0; i < ring.kStages; ++i) {
      mbarrier_init(ring.full(i), 1), mbarrier_init(ring.empty(i), kMultiplyingWarps + (summed ? kSummingWarps : 0));
    }
    fence_proxy_async();
  }
  __syncthreads();

  uint32_t i = 0;
  if (warp >= kMultiplyingWarps) {
    shrink_registers<40>();
    const int helper = warp - kMultiplyingWarps - 1;
    if (summed && helper >= 0 && helper < kSummingWarps) sum_panel(ring, schedule, totals, helper);
    if (clears && helper == kSummingWarps) {
      clear(totals);
      if (threadIdx.x % 32 == 0) mbarrier_arrive(ring.cleared());
    }
    if (threadIdx.x != 32 * kMultiplyingWarps) return;
    for (int number = blockIdx.x; number < schedule.size(); number += gridDim.x) {
      const Job job = job_of(schedule, number);
      for (int step = job.first_step; step < job.end_step; ++step, ++i) {
        ring.start_filling(i, ring.kStageBytes);
        load_operand<MajorA, kRows>(ring.stage(i), maps.a, ring.full(i), job.row, step * kDepth);
        load_operand<MajorB, Columns>(ring.stage(i) + kPanelBytes, maps.b, ring.full(i), job.column, step * kDepth);
      }
      for (int left = 0; epilogue.gated && left < Columns; ++i) {
        ring.start_filling(i, ring.kGatePanels * kPanelBytes);
        for (int panel = 0; panel < ring.kGatePanels; ++panel, left += 64) {
          tma_load(ring.stage(i) + panel * kPanelBytes, maps.gate, ring.full(i), job.column + left, job.row);
        }
      }
    }
  } else {
    grow_registers<232>();
    float sums[Columns / 2] = {};
    uint32_t sent = 0;
    Job next = job_of(schedule, blockIdx.x);
    for (int number = blockIdx.x; number < schedule.size(); number += gridDim.x) {
      const Job job = next;
      for (int step = job.first_step; step < job.end_step; ++step, ++i) {
        ring.wait(i);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < kDepth; k += 16) {
          wgmma<MajorA == Major::MN, MajorB == Major::MN>(
              sums, descriptor<MajorA>(ring.stage(i), MajorA == Major::K ? kRows : kDepth, warp / 4 * 64, k),
              descriptor<MajorB>(ring.stage(i) + kPanelBytes, MajorB == Major::K ? Columns : kDepth, 0, k),
              step > job.first_step || k > 0);
        }
        wgmma_commit();
        if (step == job.first_step) {
          // Divisions and a wait for memory cost nothing here, where the tensor cores are busy.
          next = job_of(schedule, min(number + int(gridDim.x), schedule.size() - 1));
          if (epilogue.bias) share_bias<Columns>(ring.bias(warp), epilogue.bias, warp, job);
        }
        wgmma_wait<1>();  // this step stays in flight, and the one before has let go of its stage
        if (step > job.first_step) ring.release(i - 1);
      }
      wgmma_wait<0>();
      pin(sums);
      ring.release(i - 1);
      if (epilogue.bias) add_bias(sums, ring.bias(warp));
      if (clears) mbarrier_wait(ring.cleared(), 0), fence_proxy_async_global();
      const int row = job.row + 16 * warp + (epilogue.stacks ? job.split * schedule.down * kRows : 0);
      epilogue.wide ? store_rows<float>(maps.c, ring, sums, epilogue, warp, row, job.column, i, sent)
                    : store_rows<BFloat16>(maps.c, ring, sums, epilogue, warp, row, job.column, i, sent);
    }
    if (threadIdx.x % 32 == 0) tma_store_wait_read<0>();  // shared memory must outlive the stores that read it
  }
#else
  __trap();  // only a driver forced to compile the sm_80 code for a Hopper card gets here
#endif
}

}  // namespace heed::cuda::hopper_gemm

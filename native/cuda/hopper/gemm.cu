// The three products of a linear layer on Hopper, in bfloat16, with no transposes. Bound by the tensor cores.
//
//   y  = x · wᵀ     both along k        dx = dy · w     w along n        dw = dyᵀ · x     both across k
//
// One block stays on each processor. In it, one thread keeps a ring of 128 × 256 × 64 stages full by TMA, and two
// warpgroups multiply 64 × 256 each by wgmma. Ragged edges need no code, since TMA pads loads and clips stores.
// A float32 result is added to memory, so the long sum of a weight gradient can be split between blocks.
#include "cuda/hopper/gemm.cuh"
#include "cuda/hopper/tensor_map.cuh"

namespace heed::cuda {
namespace {

constexpr int kRows = 128, kColumns = 256, kDepth = 64, kStages = 4, kThreads = 384, kMultiplyingWarps = 8;
constexpr int kLeftBytes = kRows * kDepth * 2, kStageBytes = kLeftBytes + kColumns * kDepth * 2;
// A warp sends its 16 rows of c out 128 bytes at a time, through the two boxes that the stages leave room for.
constexpr int kBoxBytes = 16 * 128, kBoxes = 2;
constexpr int kSharedBytes = 1024 + kStages * kStageBytes + kMultiplyingWarps * kBoxes * kBoxBytes + 16 * kStages;

// How many tiles c has, how many steps of kDepth each takes, and between how many jobs those are split.
struct Schedule {
  int down, across, steps, splits;

  HEED_INLINE int size() const { return down * across * splits; }
};

struct Epilogue {
  const float* bias;
  int columns;
  bool relu;
};

#if HEED_HOPPER
struct Job {
  int row, column, first_step, end_step;
};

// Jobs are numbered so that those running together share operands in L2: down a band of rows, across, then along k.
HEED_DEVICE Job job_of(Schedule s, int number) {
  constexpr int kBand = 16;
  const int split = number / (s.down * s.across), tile = number % (s.down * s.across);
  const int top = tile / (kBand * s.across) * kBand, within = tile % (kBand * s.across),
            height = min(kBand, s.down - top);
  return {(top + within % height) * kRows, within / height * kColumns, int(Index(s.steps) * split / s.splits),
          int(Index(s.steps) * (split + 1) / s.splits)};
}

// A block's i-th step uses stage i % kStages, in phase i / kStages of that stage's two barriers.
struct Ring {
  uint32_t base;

  HEED_DEVICE uint32_t stage(uint32_t i) const { return base + i % kStages * kStageBytes; }
  HEED_DEVICE uint32_t boxes(int warp) const { return base + kStages * kStageBytes + warp * kBoxes * kBoxBytes; }
  HEED_DEVICE uint32_t full(uint32_t i) const { return boxes(kMultiplyingWarps) + i % kStages * 16; }
  HEED_DEVICE uint32_t empty(uint32_t i) const { return full(i) + 8; }
};

template <Major major, int Extent>
HEED_DEVICE void load_operand(uint32_t to, const CUtensorMap& map, uint32_t barrier, int mn, int k) {
  if constexpr (major == Major::K) {
    tma_load(to, map, barrier, k, mn);
  } else {
    for (int i = 0; i < Extent; i += 64) tma_load(to + i * kDepth * 2, map, barrier, mn + i, k);
  }
}

// Each warp finishes and sends its own rows, so the epilogue has no barrier across the block.
template <class Out>
HEED_DEVICE void store_rows(const CUtensorMap& map, uint32_t boxes, const float (&sums)[kColumns / 2],
                            Epilogue epilogue, int row, int column) {
  constexpr int kBoxColumns = 128 / sizeof(Out);
  const int lane = threadIdx.x % 32;
  const auto finished = [&](int i) {
    const int at = column + i / 4 * 8 + lane % 4 * 2 + i % 2;
    const float x = epilogue.bias && at < epilogue.columns ? sums[i] + epilogue.bias[at] : sums[i];
    return epilogue.relu && x < 0 ? 0 : x;
  };
#pragma unroll
  for (int part = 0; part < kColumns / kBoxColumns; ++part) {
    const uint32_t box = boxes + part % kBoxes * kBoxBytes;
    if (lane == 0) tma_store_wait_read<kBoxes - 1>();
    __syncwarp();
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const int i = (4 * part + quarter) * kBoxColumns / 8;
      if constexpr (std::is_same_v<Out, float>) {
        store_shared(box + swizzled(lane / 4, 32 * quarter + lane % 4 * 8), sums[i], sums[i + 1]);
        store_shared(box + swizzled(lane / 4 + 8, 32 * quarter + lane % 4 * 8), sums[i + 2], sums[i + 3]);
      } else {
        uint32_t pairs[4];
#pragma unroll
        for (int p = 0; p < 4; ++p) pairs[p] = pack_bfloat16(finished(i + 2 * p), finished(i + 2 * p + 1));
        stmatrix(box + swizzled(lane % 16, 32 * quarter + lane / 16 * 16), pairs);
      }
    }
    fence_proxy_async();
    __syncwarp();
    if (lane != 0) continue;
    const int x = column + part * kBoxColumns;
    std::is_same_v<Out, float> ? tma_add(map, box, x, row) : tma_store(map, box, x, row);
    tma_store_commit();
  }
}
#endif

template <Major MajorA, Major MajorB, class Out>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_gemm_kernel(HEED_PARAMETER CUtensorMap a, HEED_PARAMETER CUtensorMap b, HEED_PARAMETER CUtensorMap c,
                       Schedule schedule, Epilogue epilogue) {
#if HEED_HOPPER
  const Ring ring{(shared_address(shared_memory()) + 1023) & ~1023u};
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);  // the shuffle tells the compiler that it is uniform
  const bool leads = threadIdx.x % 32 == 0;
  if (threadIdx.x == 0) {
    for (int i = 0; i < kStages; ++i) mbarrier_init(ring.full(i), 1), mbarrier_init(ring.empty(i), kMultiplyingWarps);
    fence_proxy_async();
  }
  __syncthreads();

  uint32_t i = 0;
  if (warp >= kMultiplyingWarps) {
    shrink_registers<40>();
    if (threadIdx.x != 32 * kMultiplyingWarps) return;
    for (int number = blockIdx.x; number < schedule.size(); number += gridDim.x) {
      const Job job = job_of(schedule, number);
      for (int step = job.first_step; step < job.end_step; ++step, ++i) {
        mbarrier_wait(ring.empty(i), (i / kStages + 1) % 2);  // passes at once on the first lap
        mbarrier_arrive_expecting(ring.full(i), kStageBytes);
        load_operand<MajorA, kRows>(ring.stage(i), a, ring.full(i), job.row, step * kDepth);
        load_operand<MajorB, kColumns>(ring.stage(i) + kLeftBytes, b, ring.full(i), job.column, step * kDepth);
      }
    }
  } else {
    grow_registers<232>();
    float sums[kColumns / 2] = {};
    for (int number = blockIdx.x; number < schedule.size(); number += gridDim.x) {
      const Job job = job_of(schedule, number);
      for (int step = job.first_step; step < job.end_step; ++step, ++i) {
        mbarrier_wait(ring.full(i), i / kStages % 2);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < kDepth; k += 16) {
          wgmma<MajorA == Major::MN, MajorB == Major::MN>(
              sums, descriptor<MajorA>(ring.stage(i), MajorA == Major::K ? kRows : kDepth, warp / 4 * 64, k),
              descriptor<MajorB>(ring.stage(i) + kLeftBytes, MajorB == Major::K ? kColumns : kDepth, 0, k),
              step > job.first_step || k > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();  // this step stays in flight, and the one before has let go of its stage
        if (step > job.first_step && leads) mbarrier_arrive(ring.empty(i - 1));
      }
      wgmma_wait<0>();
      pin(sums);
      if (leads) mbarrier_arrive(ring.empty(i - 1));
      store_rows<Out>(c, ring.boxes(warp), sums, epilogue, job.row + 16 * warp, job.column);
    }
    if (leads) tma_store_wait_read<0>();  // shared memory must outlive the stores that read it
  }
#else
  __trap();  // only a driver forced to compile the sm_80 code for a Hopper card gets here
#endif
}

template <class T>
Matrix<T> matrix_of(const View& view) {
  const int axis = view.rank - 2;
  return {view.at<T>(), view.shape[axis], view.shape[axis + 1], view.strides[axis], view.strides[axis + 1]};
}

template <Major MajorA, Major MajorB, class Out>
bool try_product(const Gpu& gpu, const Gemm& k) {
  // Each operand with its contiguous index along its rows.
  const auto left = matrix_of<BFloat16>(k.a), right = matrix_of<BFloat16>(k.b);
  const auto a = MajorA == Major::K ? left : left.transposed(), b = MajorB == Major::K ? right.transposed() : right;
  const auto c = matrix_of<Out>(k.c);
  if (!fits_tma(a) || !fits_tma(b) || !fits_tma(c) || c.columns * sizeof(Out) % 16 != 0) return false;

  Schedule schedule{int(ceil_div(c.rows, kRows)), int(ceil_div(c.columns, kColumns)),
                    int(ceil_div(left.columns, kDepth)), 1};
  if constexpr (std::is_same_v<Out, float>) {
    schedule.splits = int(most(1, least(gpu.processors / schedule.size(), schedule.steps / kStages)));
    if (!k.accumulate) run(gpu, Map{Function::copy, k.c, {}, {}});
  }
  const Converted bias(gpu, k.bias, DType::Float32);
  gpu.launch(hopper_gemm_kernel<MajorA, MajorB, Out>, least(schedule.size(), gpu.processors), kThreads, kSharedBytes,
             tensor_map(a, MajorA == Major::K ? kRows : kDepth), tensor_map(b, MajorB == Major::K ? kColumns : kDepth),
             tensor_map(c, 16), schedule, Epilogue{bias.at<float>(), int(c.columns), k.activation == Function::relu});
  return true;
}

bool try_bfloat16_product(const Gpu& gpu, const Gemm& k) {
  return try_product<Major::K, Major::K, BFloat16>(gpu, k) || try_product<Major::K, Major::MN, BFloat16>(gpu, k) ||
         try_product<Major::MN, Major::MN, BFloat16>(gpu, k);
}

}  // namespace

bool try_hopper_gemm(const Gpu& gpu, const Gemm& k) {
  const int axis = k.c.rank - 2;
  // With under half a tile of rows, the smaller tiles of the sm_80 kernel fill the GPU better.
  if (k.c.count(axis) != 1 || k.c.shape[axis] < kRows / 2 || k.a.shape[axis + 1] == 0) return false;
  if (k.c.dtype == DType::Float32) {
    return !k.bias && k.activation != Function::relu && try_product<Major::MN, Major::MN, float>(gpu, k);
  }
  if (!k.accumulate) return try_bfloat16_product(gpu, k);
  // The kernel adds only float32, so the product goes through memory of its own.
  if (axis > 0 || k.activation != Function::copy) return false;
  const Temporary product(gpu, DType::BFloat16, {k.c.shape[0], k.c.shape[1]});
  if (!try_bfloat16_product(gpu, {product, k.a, k.b, k.bias, Function::copy, false})) return false;
  run(gpu, Map{Function::add, k.c, {k.c, product, {}}, {}});
  return true;
}

}  // namespace heed::cuda

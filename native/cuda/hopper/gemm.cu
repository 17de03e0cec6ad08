// Fits a product to the kernel in gemm_kernel.cuh: the width of its tiles, how far its sum is split, and its epilogue.
#include "cuda/gemm.cuh"

#include "cuda/hopper/gemm_kernel.cuh"
#include "cuda/pack.cuh"

namespace heed::cuda {
namespace {

using namespace hopper_gemm;

// The schedule that should take least time. Wide tiles load least for each product, and narrow or split ones fill the
// GPU when c is small. The unit of time is the loading of one row of a stage, since a tile narrower than 256 waits for
// L2 and not for the tensor cores. The other costs are estimates.
Schedule schedule_for(Index m, Index n, Index depth, int processors, bool may_split) {
  constexpr int kFixedCost = 256, kSecondLaunchCost = 2048;
  Schedule best{};
  Index least_time = INT64_MAX;
  for (const int columns : {256, 128, 64}) {
    const Index down = ceil_div(m, kRows), across = ceil_div(n, columns), steps = ceil_div(depth, kDepth);
    const Index filling = least(processors / (down * across), steps / 2);
    for (const Index splits : {Index(1), Index(2), Index(3), Index(4), filling}) {
      if (splits != 1 && (!may_split || splits == 0 || splits > steps)) continue;
      const Index job = ceil_div(steps, splits) * (kRows + columns) + (splits > 1 ? 6 : 2) * columns + kFixedCost;
      const Index time = ceil_div(down * across * splits, processors) * job + (splits > 1 ? kSecondLaunchCost : 0);
      if (time < least_time) least_time = time, best = {columns, int(down), int(across), int(steps), int(splits)};
    }
  }
  return best;
}

// The columns of a view from `first` to `end`.
View columns_of(View view, Index first, Index end) {
  if (!view) return view;
  view.data = view.at<char>() + first * view.strides[view.rank - 1] * size_of(view.dtype);
  view.shape[view.rank - 1] = end - first;
  return view;
}

Gemm columns_of(Gemm k, Index first, Index end) {
  for (View* view : {&k.c, &k.b, &k.bias, &k.operand}) *view = columns_of(*view, first, end);
  if (first > 0) k.sums = {};
  return k;
}

CUtensorMap output_map(const View& c) {
  return c.dtype == DType::Float32 ? tensor_map(matrix_of<float>(c), 16) : tensor_map(matrix_of<BFloat16>(c), 16);
}

template <Major MajorA, Major MajorB>
bool try_product(const Gpu& gpu, const Gemm& k) {
  // Each operand with its contiguous index along its rows.
  const auto left = matrix_of<BFloat16>(k.a), right = matrix_of<BFloat16>(k.b);
  const auto a = MajorA == Major::K ? left : left.transposed(), b = MajorB == Major::K ? right.transposed() : right;
  if (!fits_tma(a) || !fits_tma(b)) return false;

  const bool wide = k.c.dtype == DType::Float32, rectifies = is_rectifier(k) && !wide && !k.accumulate;
  const bool relu = rectifies && k.activation == Function::relu;
  const bool gated =
      rectifies && !relu && k.operand.dtype == DType::BFloat16 && fits_tma(matrix_of<BFloat16>(k.operand));
  // Split sums are added into a float32 c as they come. For bfloat16 they are stacked, and summed by a second launch.
  const bool may_split = k.activation == Function::copy && (wide ? MajorA == Major::MN : !k.accumulate);
  const Schedule schedule = schedule_for(left.rows, right.columns, left.columns, gpu.processors, may_split);
  const bool splits = schedule.splits > 1, stacks = splits && !wide;
  // What is added to atomically is first cleared by the same launch.
  float* const sums = MajorA == Major::MN && wide && k.sums.dtype == DType::Float32 ? k.sums.at<float>() : nullptr;
  const bool clears = splits && wide && !k.accumulate;
  const Totals totals{k.c.at<float>(), k.c.strides[k.c.rank - 2], int(left.rows), clears ? int(right.columns) : 0, sums,
                      gpu.shared_work};
  const auto launch = [&](const View& c) {
    const Maps maps{tensor_map(a, MajorA == Major::K ? kRows : kDepth),
                    tensor_map(b, MajorB == Major::K ? schedule.columns : kDepth), output_map(c),
                    gated ? tensor_map(matrix_of<BFloat16>(k.operand), kRows) : CUtensorMap{}};
    const Epilogue epilogue{k.bias, wide || stacks, k.accumulate || (splits && wide), stacks, relu, gated};
    const auto chosen = schedule.columns == 256   ? hopper_gemm_kernel<MajorA, MajorB, 256>
                        : schedule.columns == 128 ? hopper_gemm_kernel<MajorA, MajorB, 128>
                                                  : hopper_gemm_kernel<MajorA, MajorB, 64>;
    gpu.launch(chosen, least(schedule.size(), gpu.processors), kThreads, kSharedBytes, maps, schedule, epilogue,
               totals);
  };

  if (stacks) {
    const Index height = Index(schedule.down) * kRows, n = right.columns;
    const Temporary parts(gpu, DType::Float32, {schedule.splits * height, n});
    launch(parts);
    const View c{k.c.data, k.c.dtype, 2, {left.rows, n}, {k.c.strides[k.c.rank - 2], 1}};
    const View terms{parts.data, parts.dtype, 3, {left.rows, schedule.splits, n}, {n, height * n, 1}};
    run(gpu, Reduce{Reduce::Kind::Sum, c, terms});
  } else {
    launch(k.c);
    if (!relu && !gated) activate(gpu, k);
  }
  if (!sums) sum_rows(gpu, k);
  return true;
}

}  // namespace

bool try_hopper_gemm(const Gpu& gpu, const Gemm& k) {
  const int axis = k.c.rank - 2;
  const Index n = k.c.shape[axis + 1], depth = k.a.shape[axis + 1], whole = n - n % kPack;
  const bool fits = k.c.dtype == DType::Float32 ? fits_tma(matrix_of<float>(k.c)) : fits_tma(matrix_of<BFloat16>(k.c));
  // The last limit keeps the schedule's arithmetic within an int.
  if (!fits || whole == 0 || depth == 0 || depth > INT32_MAX / gpu.processors) return false;
  // A TMA store would overwrite what follows a row that ends within 16 bytes, so the last columns are left to another.
  const Gemm most_of = columns_of(k, 0, whole);
  const bool done = try_product<Major::K, Major::K>(gpu, most_of) || try_product<Major::K, Major::MN>(gpu, most_of) ||
                    try_product<Major::MN, Major::MN>(gpu, most_of);
  if (done) run(gpu, columns_of(k, whole, n));
  return done;
}

}  // namespace heed::cuda

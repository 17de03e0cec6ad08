// c = activation(a · b + bias) for sm_80 and newer: bfloat16 on the tensor cores, and float32 in true float32.
//
// A block owns 128 × 128 of c, and each of its eight warps 64 × 32. The operands pass through a ring of three stages in
// shared memory, filled by cp.async while the stage before is multiplied. Either may have either index contiguous, so a
// linear layer needs no transposes. Bound by the tensor cores, or in float32 by reading shared memory.
//
// The sums leave through shared memory too, which turns the tensor cores' scattered pairs into whole rows.
#include <optional>

#include "cuda/gemm.cuh"
#include "cuda/pack.cuh"

namespace heed::cuda {
namespace {

constexpr int kSide = 128, kThreads = 256, kStages = 3;
constexpr int kOperandBytes = kSide * 128;  // six of them fit the 99 KiB of the smallest sm_8x

// One operand, seen as [m or n, k].
template <class T, Major major>
struct Operand {
  static constexpr int kDepth = 128 / sizeof(T);
  using Stage = std::conditional_t<major == Major::K, Tile<T, kSide, kDepth>, Tile<T, kDepth, kSide>>;

  Matrix<T> matrix;
  char* stages;

  HEED_DEVICE Stage stage(int s) const { return {stages + s * kOperandBytes}; }
  HEED_DEVICE void load(int s, Index step) const {
    const Matrix<T> part = matrix.from(0, step * kDepth);
    stage(s).template load<kThreads>(major == Major::K ? part : part.transposed());
  }
};

// The tiles of c, each with `splits` blocks that share its sum and add their parts to it atomically.
struct Plan {
  Index jobs;
  int splits;
  bool packed, rectified;
};

template <int N>
HEED_DEVICE void finish(const Gemm& k, Plan plan, Tile<float, kSide, kSide> sums, Index batch, Index top, Index left) {
  const int axis = k.c.rank - 2, column = threadIdx.x % (kSide / N) * N;
  if (left + column >= k.c.shape[axis + 1]) return;
  const auto corner = [&](const View& of) {
    return of.offset_of(batch, axis) + top * of.strides[axis] + left + column;
  };
  const Index in_c = corner(k.c), in_operand = k.operand ? corner(k.operand) : 0;
  const Pack<N> bias = At<N>{left + column}.fetch(Row(k.bias, 0), bool(k.bias)).unpacked();
  const int rows = int(least(k.c.shape[axis] - top, kSide));
#pragma unroll 1
  for (int row = threadIdx.x / (kSide / N); row < rows; row += kThreads / (kSide / N)) {
    const At<N> at{in_c + row * k.c.strides[axis]};
    Pack<N> x = Pack<N>::of([&](int e) { return *sums.at(row, column + e); }) + bias;
    if (N == 1 && plan.splits > 1) {
      atomicAdd(k.c.at<float>() + at.i, x[0]);
      continue;
    }
    if (k.accumulate) x = x + at(Row(k.c, 0));
    if (plan.rectified) {
      const bool forward = k.activation == Function::relu;
      const Pack<N> gate = forward ? x : At<N>{in_operand + row * k.operand.strides[axis]}(Row(k.operand, 0));
      x = x.of([&](int e) { return gate[e] <= 0 ? 0 : x[e]; });
    }
    at.set(Row(k.c, 0), x);
  }
}

template <class T, Major MajorA, Major MajorB>
__global__ void __launch_bounds__(kThreads, 1) gemm_kernel(HEED_PARAMETER Gemm k, Plan plan) {
  constexpr int kDepth = Operand<T, MajorA>::kDepth;
  const int axis = k.c.rank - 2, warp_row = threadIdx.x / 128 * 64, warp_column = threadIdx.x / 32 % 4 * 32;
  const Index m = k.c.shape[axis], n = k.c.shape[axis + 1], all_steps = ceil_div(k.a.shape[axis + 1], kDepth);
  const Index across = ceil_div(n, kSide), down = ceil_div(m, kSide), tiles = plan.jobs / plan.splits;

  for (const Index job : each_block(plan.jobs)) {
    const Index tile = job % tiles, split = job / tiles;
    const Index batch = tile / (across * down), top = tile / across % down * kSide, left = tile % across * kSide;
    const Index first = all_steps * split / plan.splits, steps = all_steps * (split + 1) / plan.splits - first;
    const Operand<T, MajorA> a{matrix_of<T>(k.a, batch).from(top, first * kDepth), shared_memory()};
    const Operand<T, MajorB> b{matrix_of<T>(k.b, batch).transposed().from(left, first * kDepth),
                               shared_memory() + kStages * kOperandBytes};
    const int rows = int(least(m - top, kSide)) - warp_row, columns = int(least(n - left, kSide)) - warp_column;

    Sums<64, 32> sums;
    int filling = 0;
    for (Index step = 1 - kStages; step < steps; ++step) {
      cp_async_wait<kStages - 2>();
      __syncthreads();  // this step's stage has landed, and the last step's is free
      if (step + kStages - 1 < steps) a.load(filling, step + kStages - 1), b.load(filling, step + kStages - 1);
      cp_async_commit();
      filling = (filling + 1) % kStages;
      if (step < 0 || rows <= 0 || columns <= 0) continue;
      sums.add_product<MajorA, MajorB, kDepth / 16>(a.stage(filling), warp_row, b.stage(filling), warp_column, kDepth);
    }

    const Tile<float, kSide, kSide> result{shared_memory()};
    __syncthreads();  // the stages are free
    sums.each_pair([&](int i, int j, float x, float y) {
      result.set(warp_row + sums.row(i), warp_column + sums.column(j), x, y);
    });
    __syncthreads();
    plan.packed ? finish<kPack>(k, plan, result, batch, top, left) : finish<1>(k, plan, result, batch, top, left);
  }
}

template <class T>
void gemm(const Gpu& gpu, const Gemm& k) {
  const int axis = k.c.rank - 2;
  const Index tiles = k.c.count(axis) * ceil_div(k.c.shape[axis], kSide) * ceil_div(k.c.shape[axis + 1], kSide);
  const bool a_along_k = k.a.strides[axis + 1] == 1, b_along_k = k.b.strides[axis] == 1;
  const auto kernel = a_along_k
                          ? (b_along_k ? gemm_kernel<T, Major::K, Major::K> : gemm_kernel<T, Major::K, Major::MN>)
                          : (b_along_k ? gemm_kernel<T, Major::MN, Major::K> : gemm_kernel<T, Major::MN, Major::MN>);
  // A weight's gradient has few tiles and a long sum.
  constexpr Index kShortestSum = 256;
  const bool may_split = !a_along_k && k.c.dtype == DType::Float32 && !k.bias && k.activation == Function::copy;
  const int splits = may_split ? int(most(1, least(gpu.processors / tiles, k.a.shape[axis + 1] / kShortestSum))) : 1;
  if (splits > 1 && !k.accumulate) run(gpu, Map{Function::copy, k.c, {}, {}});
  const Plan plan{tiles * splits, splits, splits == 1 && in_packs(k.c, k.bias, k.operand), is_rectifier(k)};
  gpu.launch(kernel, plan.jobs, kThreads, 2 * kStages * kOperandBytes, k, plan);
  if (!plan.rectified) activate(gpu, k);
}

// An operand as the kernels read it fastest: of the given type, in rows that start at multiples of 16 bytes. One that
// is not would be read an element at a time by each tile that needs it, so it is copied once into padded rows.
class Aligned : public View {
 public:
  Aligned(const Gpu& gpu, View given, DType type) : View(given) {
    constexpr Index kTooSmallToCopy = 4096;  // a stage's worth, which takes less time than a launch
    const int last = rank - 1;
    const auto turn = [&, turned = strides[last - 1] == 1 && (strides[last] != 1 || shape[last - 1] > 1)](View& view) {
      if (turned)
        std::swap(view.shape[last], view.shape[last - 1]), std::swap(view.strides[last], view.strides[last - 1]);
    };
    turn(given);
    Index offsets = reinterpret_cast<uintptr_t>(data);
    for (int axis = 0; axis < last; ++axis) offsets |= given.strides[axis] * size_of(dtype);
    const bool aligned = given.strides[last] == 1 && offsets % 16 == 0;
    if (dtype == type && (aligned || count() <= kTooSmallToCopy)) return;

    View padded = given;
    padded.strides[last] = padded.strides[last - 1] = 1;  // only a batch's axes stay broadcast
    padded.shape[last] = round_up(given.shape[last], given.shape[last] < 64 ? kPack : 64);
    const Index elements = make_dense(padded);
    padded.data = memory_.emplace(gpu, type, std::initializer_list<Index>{elements}).data;
    padded.dtype = type, padded.shape[last] = given.shape[last];
    run(gpu, copy_of(padded, given));
    turn(padded);
    static_cast<View&>(*this) = padded;
  }

 private:
  std::optional<Temporary> memory_;
};

}  // namespace

void run(const Gpu& gpu, const Gemm& given) {
  if (given.c.count() == 0) return sum_rows(gpu, given);
  const DType type = given.a.dtype == given.b.dtype ? given.a.dtype : DType::Float32;
  const Aligned a(gpu, given.a, type), b(gpu, given.b, type);
  Gemm k = given;
  k.a = a, k.b = b;
  const bool single = k.c.count(k.c.rank - 2) == 1;
  if (!single || !try_few_rows_gemm(gpu, k)) {
    if (single && type == DType::BFloat16 && gpu.hopper && try_hopper_gemm(gpu, k)) return;
    type == DType::Float32 ? gemm<float>(gpu, k) : gemm<BFloat16>(gpu, k);
  }
  sum_rows(gpu, k);
}

}  // namespace heed::cuda

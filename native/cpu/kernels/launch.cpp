// The entry to one instruction set's kernels. They compute in float32 and float64. A bfloat16 operand that a kernel
// does not load and store itself is widened on the way in and rounded on the way out.
#include "cpu/kernels/common.h"

// The one kernel that no instruction set has a version of. It is in native/collective.
namespace heed::collective {
void run(const Collective&);
}

namespace heed::cpu::HEED_ISA {
namespace {

template <class F>
void widened(const F& then, int, bool) {
  then();
}

// Calls `then` with the views in float32. The first `outputs` of them are written, and read too unless `fresh`.
template <class F, class... Views>
void widened(const F& then, int outputs, bool fresh, View& view, Views&... rest) {
  const auto next = [&] { widened(then, outputs - 1, fresh, rest...); };
  if (!view || view.dtype != DType::BFloat16) return next();
  const View narrow = view;
  const Scratch<float> buffer(make_dense(view));
  view.data = buffer, view.dtype = DType::Float32;
  if (outputs <= 0 || !fresh) run(copy_of(view, narrow));
  next();
  if (outputs > 0) run(copy_of(narrow, view));
}

template <class K, class... Views>
void widen(K& kernel, int outputs, Views&... views) {
  widened([&] { run(kernel); }, outputs, false, views...);
}

// Whether those that are present are.
template <class... Views>
bool all_bfloat16(const Views&... views) {
  return ((!views || views.dtype == DType::BFloat16) && ...);
}

// Runs a kernel that has a HEED_ALIKE, and then one that has none.
template <class K>
auto run_alike(K& k, int) -> decltype(k.alike(0)) {
  k.alike([&](int outputs, auto&... views) { all_bfloat16(views...) ? run(k) : widen(k, outputs, views...); });
}
template <class K>
void run_alike(K& k, long) {
  run(k);
}

// Most kernels say in their struct which views they want widened. The others have more to decide.
struct Launcher {
  template <class K>
  void operator()(K k) {
    k.widened([&](int outputs, auto&... views) { widened([&] { run_alike(k, 0); }, outputs, false, views...); });
  }
  void operator()(const Map& k) { run(k); }  // spared the copy, which would show on a few elements
  void operator()(const Collective& k) { collective::run(k); }
  void operator()(Gemm k) {
    if (k.sums) (*this)(sums_of(k));
    // The kernel for small products reads no bfloat16.
    const bool small = most(k.b.shape[k.b.rank - 2], k.b.shape[k.b.rank - 1]) <= 8;
    const auto multiply = [&] { all_bfloat16(k.a, k.b) && !small ? run(k) : widen(k, 0, k.a, k.b); };
    if (rounds_output(k)) return widened(multiply, 0, false, k.bias);
    widened(multiply, 1, !k.accumulate, k.c, k.bias, k.operand);
  }
  void operator()(LinearCrossEntropy k) {
    const Index odd = k.x.shape[1] | k.weight.strides[0] | reinterpret_cast<uintptr_t>(k.weight.data) / 2;
    multiplies_bfloat16() && odd % 2 == 0 ? run(k) : widen(k, 0, k.x, k.weight);
  }
  void operator()(Attention k) {
    if (all_bfloat16(k.y, k.q, k.k, k.v)) return widen(k, 1, k.statistics);
    widen(k, 2, k.y, k.statistics, k.q, k.k, k.v);
  }
  void operator()(AttentionBackward k) {
    Attention& f = k.forward;
    if (all_bfloat16(k.dq, k.dk, k.dv, k.dy, f.y, f.q, f.k, f.v)) return widen(k, 1, k.dmask, f.statistics);
    widen(k, 4, k.dq, k.dk, k.dv, k.dmask, k.dy, f.y, f.statistics, f.q, f.k, f.v);
  }
  void operator()(AttentionStep k) { widen(k, 1, k.y, k.q, k.new_k, k.new_v, k.bias); }
  void operator()(const Adam& all) {
    for (AdamTensor k : all.tensors) widen(k, 3, k.parameter, k.mean, k.square, k.gradient);
  }
};

// Not std::visit, which would define the library's exception class in every instruction set's code.
template <class... Kinds>
void dispatch(const std::variant<Kinds...>& kernel) {
  ((std::holds_alternative<Kinds>(kernel) ? Launcher{}(*std::get_if<Kinds>(&kernel)) : void()), ...);
}

}  // namespace

void launch(const Kernel& kernel) { dispatch(kernel); }

}  // namespace heed::cpu::HEED_ISA

// The kernel interface: one plain struct for each thing that a device can be asked to compute.
//
// Outputs come first. Shapes are given in brackets, where a capital marks an axis of stride 1. The addon has checked
// every extent and type before a device sees them; only the values inside index tensors are left for it to check.
// The floating operands of a kernel are all float64, or any mix of float32 and bfloat16, which is computed in float32.
#pragma once

#include <type_traits>
#include <variant>
#include <vector>

#include "core/functions.h"
#include "core/philox.h"
#include "core/view.h"

// In a kernel's struct: the views that the CPU must widen from bfloat16 for it, after a count of how many of the first
// of them are written. A kernel that reads and writes bfloat16 itself lists none.
#define HEED_WIDENED(...)       \
  template <class F>            \
  void widened(const F& then) { \
    then(__VA_ARGS__);          \
  }
// Further views, which it reads and writes as they are if they have one type, and which are widened only if they mix.
#define HEED_ALIKE(...)       \
  template <class F>          \
  void alike(const F& then) { \
    then(__VA_ARGS__);        \
  }

namespace heed {

// y = function(a, b, c), with all views of one shape and of any type. An absent input stands for its constant.
struct Map {
  Function function;
  View y, inputs[3];
  double constants[3];
  HEED_WIDENED(0)
};

// What a Map computes in: float64, float32 or int32. That is the widest type among its inputs, or its output's if they
// are all bool or constant.
DType working_type(const Map& k);

// Copies and converts between two views that are broadcast along the same axes, each element once.
Map copy_of(View to, View from);

// y[o, I] = the sum, maximum or minimum over r of x[o, r, I]. Floating or int32.
struct Reduce {
  enum class Kind { Sum, Max, Min, Count } kind;
  View y, x;
  HEED_WIDENED(0)
};

// y[o, j, I] = the sum of x[o, r, I] over r ≤ j, or over r ≥ j if `reverse`. Floating or int32.
struct Scan {
  View y, x;
  bool reverse;
  HEED_WIDENED(0)
};

// c[…, m, N] = activation(a[…, m, k] · b[…, k, n] + bias[N]), with the old c added in if `accumulate` and never
// read otherwise. Transposition and broadcasting are in the strides. A function of two arguments, such as an
// activation's gradient, takes operand[…, m, N] as its second.
// With no batch, sums[M] may ask for the sum of each row of a[M, k] too: a bias's gradient, beside its weight's.
struct Gemm {
  View c, a, b, bias;
  Function activation;
  bool accumulate;
  View operand = {}, sums = {};
};

// A Gemm's sums alone.
Reduce sums_of(const Gemm& k);

// A matrix w[n, k], laid out once for PackedProduct. words[p, d, 64] holds panels of 64 rows, each row down a column.
// A word is one float32, two bfloat16s that are neighbours in k, or four int8s. Those come in whole groups, as
// cpu/kernels/int8.h makes them, and each `block` of a row has a scale, in scales[p, b, 64].
struct PackedMatrix {
  static constexpr Index kPanel = 64, kGroup = 64, kLargestBlock = 1024;
  enum class Format { Float32, BFloat16, Int8, Count } format;
  View words, scales;
  Index block;
};

// matrix = x[n, K]. This and the next two take float32 alone.
struct Pack {
  View x;
  PackedMatrix matrix;
  HEED_WIDENED(0)
};

// y[r, K] = the rows ids[r] of a matrix that has `rows` of them.
struct Unpack {
  View y, ids;
  Index rows;
  PackedMatrix matrix;
  HEED_WIDENED(0)
};

// y[m, N] = activation(x[m, K] · matrixᵀ + bias), for the N rows of the matrix and of the bias from `first` on. If it
// is `gated`, the activation's second argument is the same from the next N rows, and both are whole panels.
struct PackedProduct {
  View y, x, bias;
  Function activation;
  bool gated;
  Index first;
  PackedMatrix matrix;
  HEED_WIDENED(0)
};

// y[r, N] = softmax(x[r, N]), or its logarithm.
struct Softmax {
  View y, x;
  bool log;
  HEED_WIDENED(0)
  HEED_ALIKE(1, y, x)
};

struct SoftmaxBackward {
  View dx, dy, y;
  bool log;
  HEED_WIDENED(0)
  HEED_ALIKE(1, dx, dy, y)
};

// y[r, N] = (x − mean) / deviation · weight[N] + bias[N]. `statistics`[r, 2] is the device's note to its backward.
// Given a residual, it first writes sum[r, N] = dropout(x) + residual, and normalises that in place of x.
// Unless it is `centred`, the mean is taken to be 0, which is RMS normalisation.
struct LayerNorm {
  View y, statistics, x, weight, bias;
  double epsilon;
  View sum, residual;
  DropoutMask mask;
  bool centred;
  HEED_WIDENED(1, statistics, weight, bias)
  HEED_ALIKE(2, y, sum, x, residual)
};

// x is what was normalised. Either dx is added to, if `accumulate`, or `dropped` may receive dropout(dx); not both.
struct LayerNormBackward {
  View dx, dweight, dbias, dy, x, statistics, weight;
  bool accumulate;
  View dropped;
  DropoutMask mask;
  bool centred;
  HEED_WIDENED(2, dweight, dbias, statistics, weight)
  HEED_ALIKE(2, dx, dropped, dy, x)
};

// y[…, h, D] is x with its p-th pair of elements turned by the angle positions[…] · frequencies[p], or by its negative
// if `inverse`. A pair is elements 2p and 2p + 1 if `interleaved`, and otherwise p and p + pairs. Any further elements
// are copied. Without frequencies[P] there are D / 2 pairs, and the frequency is base^(−p / pairs).
struct Rotary {
  View y, x, positions, frequencies;
  double base;
  bool interleaved, inverse;
  HEED_WIDENED(0, frequencies)

  HEED_INLINE Index pairs() const { return frequencies ? frequencies.shape[0] : x.shape[x.rank - 1] / 2; }
};

// losses[r] for logits[r, N] and targets[r], and, if asked for, dlogits = dlosses[r] · ∂loss/∂logits, which may
// overwrite the logits. Ignored rows give zeros.
struct CrossEntropy {
  View losses, dlogits, logits, targets, dlosses;
  double smoothing;
  Index ignored;
  HEED_WIDENED(1, losses, dlosses)
  HEED_ALIKE(1, dlogits, logits)
};

// CrossEntropy for the logits x[r, D] · weight[v, D]ᵀ, with the gradients of those two if they are asked for. They have
// one type, and none of the outputs is bfloat16.
struct LinearCrossEntropy {
  View losses, dx, dweight, x, weight, targets, dlosses;
  double smoothing;
  Index ignored;
};

// y[r, N] = dropout(x) + residual. It is its own backward.
struct Dropout {
  View y, x, residual;
  DropoutMask mask;
  HEED_WIDENED(0)
  HEED_ALIKE(1, y, x, residual)
};

// y[N] is uniform in [0, 1), or standard normal; or, if it is int32, uniform on the whole numbers in [low, high).
struct Random {
  View y;
  Stream stream;
  bool normal;
  Index low, high;
  HEED_WIDENED(0)
};

// y[o, j, i] = x[o, index[o, j, i], i], for any type.
struct Gather {
  View y, x, index;
  HEED_WIDENED(0)
};

// y[o, index[o, j, i], i] += x[o, j, i]: the backward of Gather. Floating or int32.
struct ScatterAdd {
  View y, x, index;
  HEED_WIDENED(1, y, x)
};

// indices[r, K] of the k largest of x[r, N], largest first. NaN beats every number, and the earlier of equals wins.
// `log_probabilities`[r, K], if present, receives the log-softmax of x at those indices.
struct TopK {
  View indices, log_probabilities, x;
  HEED_WIDENED(1, log_probabilities)
};

// y[b, h, i, E] = dropout(softmax(cap(scale · q[b, h, i, d] · k[b, g, j, d]ᵀ) + mask[b, h, i, j])) · v[b, g, j, e].
// Each of the g key heads serves h / g query heads. A bool mask is true where a query may attend.
// `statistics`[b, h, i, 2] holds each row's maximum and the reciprocal of its sum.
// With offsets, b is 1 and axes i and j hold sentences end to end; rows outside every sentence give zeros. The mask is
// then [1, h, max_queries, max_keys], and every sentence reads it from its corner.
struct Attention {
  View y, statistics, q, k, v, mask, key_lengths, query_offsets, key_offsets;
  Index max_queries, max_keys;  // of one sentence
  double scale;
  bool causal;
  Index window;         // unless 0, a query sees only keys fewer than so many places from its own
  double softcap;       // unless 0, cap(x) = softcap · tanh(x / softcap)
  DropoutMask dropout;  // over [sentences, h, max_queries, keys]
  bool coarse = false;  // the products may round float32 operands to bfloat16
};

// Overwrites dq, dk and dv, whose last axes have stride 1, and adds to dmask, which may be broadcast.
struct AttentionBackward {
  View dq, dk, dv, dmask, dy;
  Attention forward;
};

// One step of decoding: y[b, h, E] is the attention of each row's single query, q[b, h, D], to its lengths[b] keys in a
// pool of tokens, k[t, g, D] and v[t, g, E], where key j is k[places[b, j]]. Rows can so share their past, and be
// reordered, with no copy. If new_k[b, g, D] and new_v[b, g, E] are present, they are the last of a row's keys and
// values, and are stored at its place, which no other row may read. A key that is `back` places before the last has
// bias[h, min(back, n − 1)] added to its score. The rest is as in Attention.
struct AttentionStep {
  View y, k, v, q, new_k, new_v, places, lengths, bias;
  double scale;
  Index window;
  double softcap;
};

// One step on [N] elements. `rounded`, if present, receives a bfloat16 copy of the new parameter. What changes from
// step to step is in device memory, so that a recording can be replayed: `settings`[4] is laid out as in AdamStep.
struct AdamTensor {
  View parameter, mean, square, rounded, gradient, settings;
  double beta1, beta2, epsilon;
};

// At least one, and no two of them overlap.
struct Adam {
  std::vector<AdamTensor> tensors;
};

// The update itself (Kingma and Ba, 2015), over a device's arithmetic type V.
template <class T>
struct AdamStep {
  T beta1, beta2, rest1, rest2, epsilon;
  T rate, unbias;  // with the corrections for averages that start from zero: lr / (1 − β₁ᵗ), and 1 / √(1 − β₂ᵗ)
  T l2, decay;  // the gradient first gains l2 · parameter, and the parameter is multiplied by decay

  HEED_INLINE AdamStep(double b1, double b2, double eps, const T* settings)
      : beta1(T(b1)),
        beta2(T(b2)),
        rest1(T(1 - b1)),
        rest2(T(1 - b2)),
        epsilon(T(eps)),
        rate(settings[0]),
        unbias(settings[1]),
        l2(settings[2]),
        decay(settings[3]) {}

  template <class V>
  HEED_INLINE void apply(V& parameter, V& mean, V& square, V gradient) const {
    const V g = gradient + parameter * V(l2);
    mean = mean * V(beta1) + g * V(rest1);
    square = square * V(beta2) + g * g * V(rest2);
    parameter = parameter * V(decay) - mean * V(rate) / (sqrt(square) * V(unbias) + V(epsilon));
  }
};

// Begins to replace x[N] with its sum, maximum or minimum over all ranks, or with the root's. That goes on beside later
// kernels, which must leave x alone until a Wait, where everything that has begun on x's device ends.
struct Collective {
  enum class Kind { Sum, Max, Min, Broadcast, Wait, Count } kind;
  View x;
  int root;
};

// The kernels that every device has, and those that are written for the CPU alone, whose ops run their twins elsewhere.
// Each device declares its `run` functions from these lists.
// clang-format off
#define HEED_KERNELS(X) \
  X(Map) X(Reduce) X(Scan) X(Rotary) X(Gemm) X(Softmax) X(SoftmaxBackward) \
  X(LayerNorm) X(LayerNormBackward) X(CrossEntropy) X(Dropout) X(Random) X(Gather) X(ScatterAdd) \
  X(TopK) X(Attention) X(AttentionBackward) X(AttentionStep) X(Adam)
#define HEED_CPU_KERNELS(X) X(Pack) X(Unpack) X(PackedProduct) X(LinearCrossEntropy)
// clang-format on

#define HEED_X(Name) Name,
using Kernel = std::variant<HEED_KERNELS(HEED_X) HEED_CPU_KERNELS(HEED_X) Collective>;
#undef HEED_X

#define HEED_X(Name) std::is_same_v<K, Name> ||
template <class K>
constexpr bool kCpuOnly = HEED_CPU_KERNELS(HEED_X) false;
#undef HEED_X

// Thrown for a bad value inside an index tensor, or a result that int32 cannot hold, by the launch or by the next wait.
// TypeScript words the message.
struct Fault {
  enum class Kind { Index, Target, KeyLength, Offset, SentenceLength, Memory, Overflow } kind;
  Index value, limit;
};

}  // namespace heed

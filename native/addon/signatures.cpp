// Arguments come in the order of the fields in core/kernels.h: a braced list is evaluated from left to right.
#include "addon/signatures.h"

#include "collective/collective.h"

namespace heed {
namespace {

Stream stream(Reader& r) {
  const Stream drawn{uint64_t(r.whole()), uint64_t(r.whole())};
  const View origin = r.optional("4", Types::Int32);
  require(!origin || (origin.strides[0] == 1 && reinterpret_cast<uintptr_t>(origin.data) % 8 == 0), "a bad origin");
  return {drawn.seed, drawn.call, origin.at<const uint64_t>()};
}

DropoutMask dropout_mask(Reader& r) {
  const DropoutMask mask{r.number(), stream(r)};
  require(mask.probability >= 0 && mask.probability <= 1, "a probability is out of range");
  return mask;
}

auto map(Reader& r) {
  return Map{r.choice<Function>(),
             r.view("*", Types::Any),
             {r.optional("*", Types::Reversible), r.optional("*", Types::Any), r.optional("*", Types::Any)},
             {r.number(), r.number(), r.number()}};
}

auto reduce(Reader& r) {
  const Reduce k{r.choice<Reduce::Kind>(), r.view("oI", Types::Number), r.view("orI", Types::Number)};
  require((k.y.dtype == DType::Int32) == (k.x.dtype == DType::Int32), "types differ");
  return k;
}

auto scan(Reader& r) {
  const Scan k{r.view("orI", Types::Number), r.view("orI", Types::Number), r.flag()};
  require(k.y.dtype == k.x.dtype, "types differ");
  return k;
}

auto rotary(Reader& r) {
  const Rotary k{r.view("*hD"), r.view("*hD"), r.view("*", Types::Int32), r.optional("P"), r.number(),
                 r.flag(),      r.flag()};
  require(k.y.dtype == k.x.dtype && 2 * k.pairs() <= k.x.shape[k.x.rank - 1],
          "types differ, or the pairs are too many");
  return k;
}

auto gemm(Reader& r) {
  const Gemm k{r.view("*mN"),        r.view("*mk"), r.view("*kn"),     r.optional("N"),
               r.choice<Function>(), r.flag(),      r.optional("*mN"), r.optional("M")};
  require(!k.sums || (k.a.rank == 2 && (k.a.strides[0] == 1 || k.a.shape[0] == 1 || k.a.count() == 0)),
          "those rows cannot be summed");
  return k;
}

// One that has at least `rows` rows, each as long as those of x.
PackedMatrix packed_matrix(Reader& r, Index rows, const View& x) {
  using Format = PackedMatrix::Format;
  constexpr Index W = PackedMatrix::kPanel, kGroup = PackedMatrix::kGroup;
  const PackedMatrix m{r.choice<Format>(), r.view("pdW", Types::Int32), r.optional("pbW"),
                       whole_number(r.number(), kGroup, PackedMatrix::kLargestBlock)};
  const Index depth = m.format == Format::Int8 ? round_up(x.shape[1], kGroup) : x.shape[1];
  const auto dense = [](const View& v) { return v.shape[2] == W && (v.shape[1] < 2 || v.strides[1] == W); };
  require(x.dtype == DType::Float32 && dense(m.words) && rows <= W * m.words.shape[0] && depth > 0 &&
              m.words.shape[1] << int(m.format) == depth && m.block % kGroup == 0,
          "a packed matrix does not fit");
  require(m.format == Format::Int8 ? m.scales && m.scales.dtype == DType::Float32 && dense(m.scales) &&
                                         m.scales.shape[1] == ceil_div(depth, m.block)
                                   : !m.scales,
          "a packed matrix's scales do not fit");
  return m;
}

auto pack(Reader& r) {
  const View x = r.view("nK");
  return Pack{x, packed_matrix(r, x.shape[0], x)};
}

auto unpack(Reader& r) {
  Unpack k{r.view("rK"), r.view("r", Types::Int32), r.whole(), {}};
  k.matrix = packed_matrix(r, k.rows, k.y);
  return k;
}

auto packed_product(Reader& r) {
  PackedProduct k{r.view("mN"), r.view("mK"), r.optional("O"), r.choice<Function>(), r.flag(), r.whole(), {}};
  const Index end = k.first + k.y.shape[1] * (1 + k.gated);
  require(!k.gated || (k.first | k.y.shape[1]) % PackedMatrix::kPanel == 0, "a gate is not of whole panels");
  k.matrix = packed_matrix(r, end, k.x);
  require(k.y.dtype == DType::Float32 && (!k.bias || (k.bias.dtype == DType::Float32 && end <= k.bias.shape[0])),
          "an output or a bias does not fit");
  return k;
}

auto softmax(Reader& r) { return Softmax{r.view("rN"), r.view("rN"), r.flag()}; }

auto softmax_backward(Reader& r) { return SoftmaxBackward{r.view("rN"), r.view("rN"), r.view("rN"), r.flag()}; }

auto layer_norm(Reader& r) {
  const LayerNorm k{r.view("rN"), r.view("r2"),     r.view("rN"),     r.optional("N"), r.optional("N"),
                    r.number(),   r.optional("rN"), r.optional("rN"), dropout_mask(r), r.flag()};
  require(bool(k.sum) == bool(k.residual), "a residual and its sum go together");
  return k;
}

auto layer_norm_backward(Reader& r) {
  const LayerNormBackward k{r.view("rN"),     r.optional("N"), r.optional("N"), r.view("rN"),
                            r.view("rN"),     r.view("r2"),    r.optional("N"), r.flag(),
                            r.optional("rN"), dropout_mask(r), r.flag()};
  require(!k.accumulate || !k.dropped, "a sum of gradients cannot be dropped");
  return k;
}

auto cross_entropy(Reader& r) {
  return CrossEntropy{r.optional("r"),
                      r.optional("rN"),
                      r.view("rN"),
                      r.view("r", Types::Int32),
                      r.optional("r"),
                      r.number(),
                      whole_number(r.number(), INT32_MIN, INT32_MAX)};
}

auto linear_cross_entropy(Reader& r) {
  const LinearCrossEntropy k{r.view("r"),     r.optional("rD"), r.optional("vD"),
                             r.view("rD"),    r.view("vD"),     r.view("r", Types::Int32),
                             r.optional("r"), r.number(),       whole_number(r.number(), INT32_MIN, INT32_MAX)};
  for (const View& wide : {k.losses, k.dx, k.dweight, k.dlosses})
    require(wide.dtype != DType::BFloat16, "types differ");
  require(k.x.dtype == k.weight.dtype && k.weight.count() > 0 && k.weight.shape[0] <= 1 << 24, "a weight does not fit");
  return k;
}

auto dropout(Reader& r) { return Dropout{r.view("rN"), r.view("rN"), r.optional("rN"), dropout_mask(r)}; }

auto random(Reader& r) {
  const auto bound = [&] { return whole_number(r.number(), INT32_MIN, Index(INT32_MAX) + 1); };
  return Random{r.view("N", Types::Number), stream(r), r.flag(), bound(), bound()};
}

auto gather(Reader& r) {
  const Gather k{r.view("oji", Types::Any), r.view("oni", Types::Any), r.view("oji", Types::Int32)};
  require(k.y.dtype == k.x.dtype, "types differ");
  return k;
}

auto scatter_add(Reader& r) {
  const ScatterAdd k{r.view("oni", Types::Number), r.view("oji", Types::Number), r.view("oji", Types::Int32)};
  require((k.y.dtype == DType::Int32) == (k.x.dtype == DType::Int32), "types differ");
  return k;
}

auto top_k(Reader& r) {
  const TopK k{r.view("rK", Types::Int32), r.optional("rK"), r.view("rN", Types::Number)};
  require(!k.log_probabilities || k.x.dtype != DType::Int32, "types differ");
  require(k.indices.shape[1] <= k.x.shape[1] && k.x.shape[1] <= INT32_MAX, "k or the row is too long");
  return k;
}

void check_heads(const View& q, const View& k) {
  require(k.shape[1] > 0 ? q.shape[1] % k.shape[1] == 0 : q.shape[1] == 0, "heads do not divide");
}

double softcap(Reader& r) {
  const double cap = r.number();
  require(cap >= 0, "a softcap is negative");
  return cap;
}

Attention attention_arguments(Reader& r) {
  Attention k{r.view("bhiE"),
              r.view("bhi2"),
              r.view("bhid"),
              r.view("bgjd"),
              r.view("bgje"),
              r.optional("bhxy", Types::Mask),
              r.optional("b", Types::Int32),
              r.optional("s", Types::Int32),
              r.optional("s", Types::Int32),
              whole_number(r.number(), 0, INT32_MAX),
              whole_number(r.number(), 0, INT32_MAX),
              r.number(),
              r.flag(),
              r.whole(),
              softcap(r),
              dropout_mask(r),
              r.flag()};
  check_heads(k.q, k.k);
  const bool packed = k.query_offsets || k.key_offsets;
  const Index queries = packed ? k.max_queries : k.q.shape[2], keys = packed ? k.max_keys : k.k.shape[2];
  require(most(k.q.shape[2], k.k.shape[2]) <= 1 << 30, "a length is too large");
  require(!k.mask || (k.mask.shape[2] == queries && k.mask.shape[3] == keys), "extents differ");
  if (packed) {
    require(k.query_offsets && k.key_offsets && k.query_offsets.shape[0] > 0, "offsets are missing");
    require(k.q.shape[0] == 1 && !k.key_lengths, "packed input has no batch or lengths");
  }
  // A window that hides nothing is none, which leaves every kernel free to take the call.
  if (k.window >= most(least(queries, k.q.shape[2]), least(keys, k.k.shape[2]))) k.window = 0;
  return k;
}

auto attention(Reader& r) { return attention_arguments(r); }

auto attention_backward(Reader& r) {
  const AttentionBackward k{r.view("bhiD"),     r.view("bgjD"), r.view("bgjE"),
                            r.optional("bhxy"), r.view("bhie"), attention_arguments(r)};
  require(!k.dmask || k.forward.mask, "a gradient has no mask");
  return k;
}

auto attention_step(Reader& r) {
  const AttentionStep k{r.view("bhE"),
                        r.view("tgD"),
                        r.view("tgE"),
                        r.view("bhD"),
                        r.optional("bgD"),
                        r.optional("bgE"),
                        r.view("bj", Types::Int32),
                        r.view("b", Types::Int32),
                        r.optional("hn"),
                        r.number(),
                        r.whole(),
                        softcap(r)};
  check_heads(k.q, k.k);
  require(k.q.shape[1] <= 1 << 30 && k.places.shape[1] <= 1 << 30, "a length is too large");
  require(k.k.dtype == k.v.dtype, "types differ");
  require(bool(k.new_k) == bool(k.new_v), "new keys and values go together");
  require(!k.bias || k.bias.shape[1] > 0, "a bias is empty");
  return k;
}

auto adam(Reader& r) {
  Adam k;
  do {
    r.forget('n');
    const AdamTensor one{r.view("N"), r.view("N"), r.view("N"), r.optional("N"), r.view("N"),
                         r.view("4"), r.number(),  r.number(),  r.number()};
    require(one.settings.strides[0] == 1 && one.settings.dtype != DType::BFloat16, "bad settings");
    k.tensors.push_back(one);
  } while (!r.exhausted());
  return k;
}

auto exchange(Reader& r) {
  const Collective k{r.choice<Collective::Kind>(), r.view("N", Types::Any),
                     int(whole_number(r.number(), 0, collective::ranks().size - 1))};
  require(k.kind >= Collective::Kind::Broadcast || size_of(k.x.dtype) >= 4, "that type cannot be reduced");
  return k;
}

template <auto read>
Signature signature(const char* name) {
  using K = std::invoke_result_t<decltype(read), Reader&>;
  // The kernel is read straight into the variant, since copying it would show on a few elements.
  struct Reading {
    Reader& reader;
    operator K() const { return read(reader); }
  };
  return {name, [](Reader& r) { return Kernel(std::in_place_type<K>, Reading{r}); }, kCpuOnly<K>};
}

}  // namespace

const std::vector<Signature>& signatures() {
  static const std::vector<Signature> list = {
      signature<map>("map"),
      signature<reduce>("reduce"),
      signature<scan>("scan"),
      signature<rotary>("rotary"),
      signature<gemm>("gemm"),
      signature<pack>("pack"),
      signature<unpack>("unpack"),
      signature<packed_product>("packedProduct"),
      signature<softmax>("softmax"),
      signature<softmax_backward>("softmaxBackward"),
      signature<layer_norm>("layerNorm"),
      signature<layer_norm_backward>("layerNormBackward"),
      signature<cross_entropy>("crossEntropy"),
      signature<linear_cross_entropy>("linearCrossEntropy"),
      signature<dropout>("dropout"),
      signature<random>("random"),
      signature<gather>("gather"),
      signature<scatter_add>("scatterAdd"),
      signature<top_k>("topk"),
      signature<attention>("attention"),
      signature<attention_backward>("attentionBackward"),
      signature<attention_step>("attentionStep"),
      signature<adam>("adam"),
      signature<exchange>("collective"),
  };
  return list;
}

}  // namespace heed

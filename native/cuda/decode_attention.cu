// One query for each row and head, against keys that a table of places finds in a pool. Bound by reading the pool.
//
// A team takes a key head, with as many of the query heads that share it as registers hold. A few neighbouring lanes
// span its width, and each such group takes its own keys, with several keys and values in flight and a running maximum
// and sum. The groups' results meet in shared memory.
#include "cuda/pack.cuh"

namespace heed::cuda {
namespace {

constexpr int kInFlight = 4, kMostThreads = 256, kMostHeads = 4;

template <class T>
HEED_DEVICE Row head_of(const View& view, Index row, Index head) {
  return Row(view, row, T{}).from(head * view.strides[1]);
}

// A softmax over some keys, not yet divided by its sum. Scores are in units of log 2.
template <int N>
struct Running {
  float top = -INFINITY, sum = 0;
  Pack<N> y = 0;

  // Makes room for scores up to `score`, and returns what to subtract from them.
  HEED_DEVICE float raise(float score) {
    const float higher = fmaxf(top, score), shift = higher == -INFINITY ? 0 : higher, shrink = fast_exp2(top - shift);
    top = higher, sum *= shrink, y = y * shrink;
    return shift;
  }
};

// One team's work: `heads` query heads of row b from `head` on, which share a key head.
struct Task {
  Index b;
  int key_head, head, heads, length;
};

// The score of a key `back` places before the last.
HEED_DEVICE float score_of(const AttentionStep& k, float product, int head, int back) {
  float score = product * float(k.scale);
  if (const float cap = float(k.softcap); cap > 0) score = cap * tanhf(score * fast_reciprocal(cap));
  if (k.bias) score += get(k.bias, head * k.bias.strides[0] + least(back, k.bias.shape[1] - 1) * k.bias.strides[1]);
  return score * float(M_LOG2E);
}

// The columns of y from `at` on, over the keys of this thread's group.
template <class T, int N, int Heads>
HEED_DEVICE void attend(const AttentionStep& k, const Task& task, int lanes, At<N> at, Running<N> (&running)[Heads],
                        FaultRecord* faults) {
  const int width = int(k.q.shape[2]), groups = blockDim.x / lanes, group = threadIdx.x / lanes, length = task.length;
  const At<N> own{(threadIdx.x & (lanes - 1)) * N};
  const auto query = [&](int h) { return head_of<T>(k.q, task.b, task.head + h); };
  Fetched<N> own_queries[Heads];
#pragma unroll
  for (int h = 0; h < Heads; ++h) own_queries[h] = own.fetch(query(h), h < task.heads && own.i < width);
  for (int first = k.window ? int(most(0, length - k.window)) : 0; first < length; first += kInFlight * groups) {
    int places[kInFlight] = {};
    Fetched<N> keys[kInFlight], values[kInFlight];
    const auto position = [&](int i) { return first + i * groups + group; };
    const auto find = [&](const View& pool, const View& newest, int i) {
      const bool is_new = k.new_k && position(i) == length - 1;
      return is_new ? head_of<T>(newest, task.b, task.key_head) : head_of<T>(pool, places[i], task.key_head);
    };
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      places[i] = position(i) < length ? *k.places.at<int32_t>(task.b, position(i)) : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool bad = places[i] < 0 || places[i] >= k.k.shape[0];
      if (bad && position(i) < length) faults->raise(Fault::Kind::Index, places[i], k.k.shape[0]);
      if (bad || position(i) >= length) places[i] = -1;
      keys[i] = own.fetch(find(k.k, k.new_k, i), places[i] >= 0 && own.i < width);
      values[i] = at.fetch(find(k.v, k.new_v, i), places[i] >= 0 && at.i < k.y.shape[2]);
    }
#pragma unroll
    for (int h = 0; h < Heads; ++h) {
      if (Heads > 1 && h >= task.heads) break;
      Pack<kInFlight> scores = scores.of([&](int i) {
        float dot = (own_queries[h].unpacked() * keys[i].unpacked()).sum();
#pragma unroll 1
        for (At<N> rest{own.i + lanes * N}; rest.i < width && places[i] >= 0; rest.i += lanes * N) {
          dot += (rest(query(h)) * rest(find(k.k, k.new_k, i))).sum();
        }
        return dot;
      });
      for (int distance = lanes / 2; distance > 0; distance /= 2) {
        scores = scores + scores.of([&](int i) { return __shfl_xor_sync(kWholeWarp, scores[i], distance); });
      }
      scores = scores.of([&](int i) {
        return places[i] < 0 ? -INFINITY : score_of(k, scores[i], task.head + h, length - 1 - position(i));
      });
      const float shift = running[h].raise(scores.fold(Larger{}));
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const float weight = fast_exp2(scores[i] - shift);
        running[h].sum += weight, running[h].y = running[h].y + values[i].unpacked() * weight;
      }
    }
  }
}

// Stores a row's new key or value. Every team reads it where it came from, so none waits for this.
template <class T, int N>
HEED_DEVICE void append(const AttentionStep& k, const Task& task, const View& pool, const View& newest) {
  const int place = *k.places.at<int32_t>(task.b, task.length - 1);
  if (place < 0 || place >= pool.shape[0]) return;
  for (At<N> at{threadIdx.x * N}; at.i < pool.shape[2]; at.i += blockDim.x * N) {
    at.set(head_of<T>(pool, place, task.key_head), at(head_of<T>(newest, task.b, task.key_head)));
  }
}

template <class T, int N, int Heads>
__global__ void __launch_bounds__(kMostThreads, std::is_same_v<T, Mixed> || Heads > 1 ? 1 : 2)
    attention_step_kernel(HEED_PARAMETER AttentionStep k, int lanes, int group, FaultRecord* faults) {
  Running<N>* const shares = reinterpret_cast<Running<N>*>(shared_memory()) + threadIdx.y * blockDim.x;
  const int per_key_head = (group + Heads - 1) / Heads, per_row = int(k.k.shape[1]) * per_key_head;
  const Index width = k.y.shape[2];
  for (const Index job : Team::rows(k.q.shape[0] * per_row)) {
    const Index b = job / per_row;
    const int within = int(job - b * per_row), key_head = within / per_key_head, done = within % per_key_head * Heads;
    const Task task{b, key_head, key_head * group + done, min(Heads, group - done), *k.lengths.at<int32_t>(b)};
    if (task.length < 0 || task.length > k.places.shape[1]) {
      faults->raise(Fault::Kind::KeyLength, task.length, k.places.shape[1]);
      continue;
    }
    // One pass, unless a head is wider than a warp.
    for (Index left = 0; left < width; left += lanes * N) {
      const At<N> at{left + (threadIdx.x & (lanes - 1)) * N};
      Running<N> running[Heads];
      attend<T>(k, task, lanes, at, running, faults);
#pragma unroll
      for (int h = 0; h < Heads; ++h) {
        if (Heads > 1 && h >= task.heads) break;
        shares[threadIdx.x] = running[h];
        Team::barrier();
        if (int(threadIdx.x) < lanes && at.i < width) {
          Running<N> all;
          for (unsigned member = threadIdx.x; member < blockDim.x; member += lanes) {
            const float weight = fast_exp2(shares[member].top - all.raise(shares[member].top));
            all.sum += shares[member].sum * weight, all.y = all.y + shares[member].y * weight;
          }
          at.set(head_of<T>(k.y, b, task.head + h), all.y * (all.sum == 0 ? 0 : fast_reciprocal(all.sum)));
        }
        Team::barrier();
      }
    }
    if (k.new_k && task.length > 0 && done == 0)
      append<T, N>(k, task, k.k, k.new_k), append<T, N>(k, task, k.v, k.new_v);
  }
}

template <int Heads>
void launch_step(const Gpu& gpu, const AttentionStep& k, int group) {
  const Index tasks = k.q.shape[0] * k.k.shape[1] * ceil_div(group, Heads), width = most(k.q.shape[2], k.y.shape[2]);
  const Index keys = k.window ? least(k.window, k.places.shape[1]) : k.places.shape[1];
  const bool packed = in_packs(k.y, k.k, k.v, k.q, k.new_k, k.new_v);
  const bool narrow = all_bfloat16({k.y, k.k, k.v, k.q, k.new_k, k.new_v});
  const auto kernel = !packed  ? attention_step_kernel<Mixed, 1, Heads>
                      : narrow ? attention_step_kernel<BFloat16, kPack, Heads>
                               : attention_step_kernel<Mixed, kPack, Heads>;
  int lanes = 1, size = 32;
  while (lanes < 32 && lanes * (packed ? kPack : 1) < width) lanes *= 2;
  // Teams grow while the GPU has room for them, and a row may have keys for them all.
  while (size < kMostThreads && tasks * size < kMostThreads * gpu.processors && size / lanes * kInFlight < keys) {
    size *= 2;
  }
  const dim3 block(size, size == 32 ? 4 : 1);
  gpu.launch(kernel, ceil_div(tasks, block.y), block, block.x * block.y * sizeof(Running<kPack>), k, lanes, group,
             gpu.faults);
}

}  // namespace

void run(const Gpu& gpu, const AttentionStep& k) {
  const int group = int(k.q.shape[1] / most(1, k.k.shape[1]));
  group > 1 ? launch_step<kMostHeads>(gpu, k, group) : launch_step<1>(gpu, k, group);
}

}  // namespace heed::cuda

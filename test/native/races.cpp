// Drives the thread pool and some kernels from several threads at once, as worker_threads do. .ci/sanitize builds it
// with ThreadSanitizer.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <list>
#include <stdexcept>
#include <thread>
#include <vector>

#include "cpu/kernels/common.h"

using namespace heed;
using namespace heed::cpu;
using namespace heed::cpu::HEED_ISA;

namespace {

void expect(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "expected that %s\n", what);
  std::_Exit(1);
}

// Plain counters, so that only the pool orders one job's writes before the next one's.
void jobs() {
  std::vector<int> counts(64);
  for (int round = 1; round <= 300; ++round) {
    set_thread_count(2 + round % 4);
    parallel(counts.size(), [&](Index task) {
      if (task % 16 == 0) std::this_thread::yield();  // lets the workers in, however few the cores
      ++counts[(task + round) % counts.size()];
    });
    for (const int count : counts) expect(count == round, "every task runs once");
    if (round % 10 != 0) continue;
    try {
      parallel(16, [](Index task) { task % 3 ? std::this_thread::yield() : throw std::runtime_error("a task"); });
      expect(false, "a task's exception reaches the caller");
    } catch (const std::runtime_error&) {
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // long enough for the workers to go to sleep
  }
}

// Runs the kernels that split their work in the less obvious ways, and returns every operand.
std::list<std::vector<float>> kernels() {
  std::list<std::vector<float>> all;
  const auto make = [&](std::vector<Index> shape) {
    View view;
    for (const Index size : shape) view.shape[view.rank] = size, view.strides[view.rank++] = 1;
    std::vector<float>& values = all.emplace_back(make_dense(view));
    for (size_t i = 0; i < values.size(); ++i) values[i] = float((i * 7 + all.size()) % 13) / 13;
    view.data = values.data();
    return view;
  };
  set_thread_count(4);
  run(Gemm{make({100, 120}), make({100, 64}), make({64, 120}), make({120}), Function::relu, true});
  run(Gemm{make({24, 24}), make({24, 1100}), make({1100, 24}), {}, Function::relu, false});  // by depth

  const auto heads = [&](Index count, Index length) { return make({1, count, length, 16}); };
  const auto attend = [&](Index count, Index shared, Index length, View mask) {
    const Attention forward{heads(count, length),
                            make({1, count, length, 2}),
                            heads(count, length),
                            heads(shared, length),
                            heads(shared, length),
                            mask,
                            {},
                            {},
                            {},
                            length,
                            length,
                            0.25,
                            true,
                            0,
                            0,
                            {0.1, {1, 2, nullptr}}};
    run(forward);
    View dmask = mask ? make({1, 1, length, length}) : mask;
    dmask.shape[1] = mask.shape[1], dmask.strides[1] = 0;
    run(AttentionBackward{heads(count, length), heads(shared, length), heads(shared, length), dmask,
                          heads(count, length), forward});
  };
  attend(2, 1, 200, {});                   // one key head, whose queries are dealt into parts
  attend(4, 4, 60, make({1, 4, 60, 60}));  // heads that add to one mask's gradient
  return all;
}

}  // namespace

int main() {
  jobs();
  const auto alone = kernels();
  std::vector<std::thread> callers;
  for (int i = 0; i < 3; ++i) {
    callers.emplace_back([&] {
      expect(kernels() == alone, "the bits are the same whoever has the pool");
      jobs();
    });
  }
  for (std::thread& caller : callers) caller.join();
  std::puts("no races");
}

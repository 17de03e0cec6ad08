// Each thread owns a contiguous share of the tasks, so that the rows it wrote in one kernel are still in its cache for
// the next, and takes from the others' shares once its own is done. Workers spin briefly between kernels, then sleep.
#include "cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace heed::cpu {
namespace {

// Longer than JavaScript takes between two ops, and far too short to show as load in an idle process.
constexpr std::chrono::microseconds kSpinTime{500};

// One turn of a spin loop. It yields now and then, in case the thread being waited for needs this core.
void relax(int& spins) {
  if (++spins % 256 == 0) std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

class Pool {
 public:
  ~Pool() {
    stopping_ = true;
    wake();
    for (std::thread& worker : workers_) worker.join();
  }

  // False if another JavaScript thread is using the pool.
  bool try_run(int width, Index tasks, void (*run)(const void*, Index), const void* context) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    while (int(workers_.size()) + 1 < width) workers_.emplace_back(&Pool::serve, this, int(workers_.size()) + 1);
    run_ = run, context_ = context, failed_ = false;
    for (int t = 0; t < width; ++t) {
      shares_[t].next.store(tasks * t / width, std::memory_order_relaxed);
      shares_[t].end = tasks * (t + 1) / width;
    }
    width_ = width;
    wake();
    work(0, width);
    // Every task is taken. Close the job, and wait only for the workers that joined it.
    width_ = 0;
    for (int spins = 0; joined_ > 0;) relax(spins);
    if (failed_) std::rethrow_exception(error_);
    return true;
  }

 private:
  void wake() {
    ++epoch_;
    if (sleeping_ == 0) return;
    const std::lock_guard lock(sleep_);
    woken_.notify_all();
  }

  void work(int self, int width) {
    try {
      for (int t = 0; t < width; ++t) {
        Share& share = shares_[(self + t) % width];
        for (Index task; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) run_(context_, task);
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  void serve(int self) {
    for (uint64_t seen = 0;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      for (int spins = 0; epoch_ == seen; relax(spins)) {
        if (spins % 64 != 63 || std::chrono::steady_clock::now() < deadline) continue;
        std::unique_lock lock(sleep_);
        ++sleeping_;
        woken_.wait(lock, [&] { return epoch_ != seen; });
        --sleeping_;
      }
      seen = epoch_;
      if (stopping_) return;
      ++joined_;
      if (const int width = width_; self < width) work(self, width);
      --joined_;
    }
  }

  struct alignas(64) Share {
    std::atomic<Index> next;
    Index end;
  };

  Share shares_[kMaxThreads];
  void (*run_)(const void*, Index) = nullptr;
  const void* context_ = nullptr;
  std::exception_ptr error_;
  std::atomic<uint64_t> epoch_{0};
  std::atomic<int> width_{0}, joined_{0}, sleeping_{0};
  std::atomic<bool> failed_{false}, stopping_{false};
  std::mutex turn_, sleep_;
  std::condition_variable woken_;
  std::vector<std::thread> workers_;
};

thread_local int threads = 1;

}  // namespace

int thread_count() { return threads; }
void set_thread_count(int count) { threads = count; }

void run_tasks(Index tasks, void (*run)(const void*, Index), const void* context) {
  static Pool pool;
  // The tasks are the same whoever runs them, so running them all here gives the same bits.
  if (tasks > 1 && threads > 1 && pool.try_run(int(least(threads, tasks)), tasks, run, context)) return;
  for (Index task = 0; task < tasks; ++task) run(context, task);
}

}  // namespace heed::cpu

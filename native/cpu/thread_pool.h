// The threads that run CPU kernels. One pool serves the whole process.
#pragma once

#include "core/portable.h"

namespace heed::cpu {

constexpr int kMaxThreads = 256;

// How many threads the calling JavaScript thread spreads its kernels over, itself included.
int thread_count();
void set_thread_count(int count);

// Calls run(context, task) for each task in [0, tasks), and returns when all have ended. Rethrows what one throws.
void run_tasks(Index tasks, void (*run)(const void* context, Index task), const void* context);

}  // namespace heed::cpu

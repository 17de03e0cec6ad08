// A GPU as a Device. This header needs no CUDA, and in a build without it absent.cpp answers.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace heed::cuda {

struct Card {
  std::string name;
  int major, minor;  // compute capability
  size_t bytes;
};

struct Survey {
  // "ready", or why there are no cards: "notBuilt", "noDriver", "oldDriver", "noGpu" or "failed".
  std::string status;
  std::string detail;  // CUDA's own words
  std::vector<Card> cards;
};

// The version of CUDA that the kernels were built with, as 1000 · major + 10 · minor, or 0 without it.
int built_with();

Survey survey();

// Without `caching`, each block is allocated at its exact size and freed at once, so that a checker sees its bounds.
std::unique_ptr<Device> open_device(int ordinal, bool caching);

}  // namespace heed::cuda

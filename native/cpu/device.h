// The CPU as a Device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace heed::cpu {

// The instruction sets that this build has kernels for and this processor can run, best first.
std::vector<std::string> instruction_sets();

// Throws std::invalid_argument unless `instruction_set` is one of those.
std::unique_ptr<Device> open_device(const std::string& instruction_set);

}  // namespace heed::cpu

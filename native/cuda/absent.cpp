// What a build without CUDA has in place of this folder.
#include <stdexcept>

#include "cuda/device.h"

namespace heed::cuda {

int built_with() { return 0; }

Survey survey() { return {"notBuilt", "", {}}; }

std::unique_ptr<Device> open_device(int, bool) { throw std::runtime_error("this build has no CUDA"); }

}  // namespace heed::cuda

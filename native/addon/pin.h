// Node unloads an addon with the last worker that used it. Windows does so even under the addon's running threads.
#pragma once

#include <string>

namespace heed {

// On Windows, keeps the loaded library that has this file name until the process ends. This addon is kept unasked.
void pin_library(const std::u16string& name);

}  // namespace heed

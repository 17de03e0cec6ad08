#include "addon/pin.h"

#ifdef _WIN32
#include <windows.h>
#endif

namespace heed {

#ifdef _WIN32
static bool pin(const void* library, DWORD found_by) {
  HMODULE module;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | found_by, static_cast<LPCWSTR>(library), &module);
}

static const bool pinned = pin(&pinned, GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS);

void pin_library(const std::u16string& name) { pin(name.c_str(), 0); }
#else
void pin_library(const std::u16string&) {}
#endif

}  // namespace heed

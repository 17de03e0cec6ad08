// Each kernel's name in JavaScript, and how its arguments are read.
#pragma once

#include <vector>

#include "addon/reader.h"

namespace heed {

struct Signature {
  const char* name;
  Kernel (*read)(Reader& reader);
};

// JavaScript names a kernel by its place in this list.
const std::vector<Signature>& signatures();

}  // namespace heed

// Each kernel's name in JavaScript, and how its arguments are read.
#pragma once

#include <vector>

#include "addon/reader.h"

namespace heed {

struct Signature {
  const char* name;
  Kernel (*read)(Reader& reader);
  bool cpu_only;
};

// JavaScript names a kernel by its place in this list.
const std::vector<Signature>& signatures();

// Reads a whole command: a kernel's place in that list, and then its arguments.
inline Kernel read_kernel(Reader& reader) {
  return signatures()[whole_number(reader.number(), 0, signatures().size() - 1)].read(reader);
}

}  // namespace heed

#include "collective/collective.h"

#ifndef _WIN32
#include <dlfcn.h>
#endif

#include <atomic>
#include <stdexcept>

namespace heed::collective {
namespace {

std::atomic<Ranks*> joined{nullptr};

}  // namespace

#ifdef _WIN32
Ranks& join(const std::string&, bool) { throw std::runtime_error("MPI needs Linux"); }
#else
Ranks& join(const std::string& path, bool may_unbind) {
  if (joined) throw std::runtime_error("MPI has already been started");
  // Global, because Open MPI's own plug-ins look for its symbols.
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* const start = library ? dlsym(library, "heed_start_mpi") : nullptr;
  if (!start) throw std::runtime_error(dlerror());
  joined = reinterpret_cast<decltype(&heed_start_mpi)>(start)(may_unbind);
  return *joined;
}
#endif

Ranks& ranks() {
  static Ranks alone;
  return joined ? *joined : alone;
}

void run(const Collective& k) { k.kind == Collective::Kind::Wait ? ranks().wait() : ranks().begin(k); }

}  // namespace heed::collective

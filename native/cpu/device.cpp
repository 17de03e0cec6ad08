#include "cpu/device.h"

#include <cstring>
#include <stdexcept>

#include "cpu/host.h"
#include "cpu/region_pool.h"

namespace heed::cpu {

// kernels/ is compiled once for each of these namespaces.
namespace baseline {
void launch(const Kernel&);
}
namespace avx2 {
void launch(const Kernel&);
}
namespace avx512 {
void launch(const Kernel&);
}

namespace {

struct Build {
  const char* name;
  void (*launch)(const Kernel&);
};

std::vector<Build> usable_builds() {
  std::vector<Build> builds;
#if defined(__x86_64__) && !defined(HEED_BASELINE_ONLY)
  if (features().avx512) builds.push_back({"avx512", avx512::launch});
  if (features().avx2) builds.push_back({"avx2", avx2::launch});
#endif
  builds.push_back({"baseline", baseline::launch});
  return builds;
}

class Sequence final : public Program {
 public:
  // A Kernel is as large as the largest kind, so each is kept as its own kind.
  Sequence(Build build, const std::vector<Kernel>& kernels) {
    const auto add = [&](const auto& own) { launches_.emplace_back([=] { build.launch(own); }); };
    for (const Kernel& kernel : kernels) std::visit(add, kernel);
  }
  void run() override {
    for (const auto& launch : launches_) launch();
  }

 private:
  std::vector<std::function<void()>> launches_;
};

class Cpu final : public Device {
 public:
  explicit Cpu(Build build) : build_(build) {}
  bool supports(DType) const override { return true; }
  MemoryPool& memory() override { return memory_; }
  void upload(void* destination, const void* host, size_t bytes) override { std::memcpy(destination, host, bytes); }
  void download(void* host, const void* source, size_t bytes) override { std::memcpy(host, source, bytes); }
  void launch(const Kernel& kernel) override { build_.launch(kernel); }
  std::unique_ptr<Program> compile(std::vector<Kernel> kernels) override {
    return std::make_unique<Sequence>(build_, kernels);
  }
  void synchronize() override {}

 private:
  Build build_;
  RegionPool memory_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : usable_builds()) names.push_back(build.name);
  return names;
}

std::unique_ptr<Device> open_device(const std::string& instruction_set) {
  for (const Build& build : usable_builds()) {
    if (instruction_set == build.name) return std::make_unique<Cpu>(build);
  }
  throw std::invalid_argument("no such instruction set");
}

}  // namespace heed::cpu

// Under a tool such as Nsight Systems, each user scope is a range in the domain
// "recscope". With no tool, this registers nothing and costs nothing.

#include <ATen/record_function.h>
#include <c10/util/env.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <string>

#include "classes/fork.h"
#include "classes/warning.h"

#ifdef RECSCOPE_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace recscope::observers {
namespace {

// Checks the two ways in which NVTX finds a tool. Asking NVTX itself would
// start the tool inside dlopen, under the loader's lock.
bool mayHaveTool() {
  return !c10::utils::get_env("NVTX_INJECTION64_PATH").value_or("").empty() ||
      dlsym(RTLD_DEFAULT, "InitializeInjectionNvtx2Preinject") != nullptr;
}

#ifdef RECSCOPE_HAS_NVTX

// The names that are registered with the tool, which knows each by a handle. A
// tool never frees them, so their number is limited. The table has no lock, so
// it is also safe in a forked child.
class Names {
 public:
  /// Null if the name must be passed as text.
  nvtxStringHandle_t handleOf(nvtxDomainHandle_t domain, const char* name) {
    const std::string_view text = name;
    for (size_t at = std::hash<std::string_view>()(text);; ++at) {
      auto& slot = slots_[at % slots_.size()];
      Entry* entry = slot.load(std::memory_order_acquire);
      if (entry == nullptr) {
        if (text.size() > kMaxBytes || !reserve()) {
          return nullptr;
        }
        auto added = std::make_unique<Entry>(std::string(text));
        if (slot.compare_exchange_strong(entry, added.get())) {
          entry = added.release();
          entry->handle = nvtxDomainRegisterStringA(domain, name);
        }
      }
      if (entry->name == text) {
        return entry->handle;
      }
    }
  }

 private:
  static constexpr size_t kMaxNames = 4096;
  static constexpr size_t kMaxBytes = 512;

  struct Entry {
    explicit Entry(std::string name) : name(std::move(name)) {}

    const std::string name;
    std::atomic<nvtxStringHandle_t> handle{nullptr};
  };

  bool reserve() {
    return size_.load(std::memory_order_relaxed) < kMaxNames &&
        size_.fetch_add(1) < kMaxNames;
  }

  std::array<std::atomic<Entry*>, 2 * kMaxNames> slots_{};
  std::atomic<size_t> size_{0};
};

constinit Names names;
at::CallbackHandle callback = at::INVALID_CALLBACK_HANDLE;
uint32_t forks = 0; // Changes only while a new child has one thread.
const AtFork nvtx_at_fork({.in_child = [] { ++forks; }});

nvtxDomainHandle_t domain() {
  static nvtxDomainHandle_t handle = [] {
    nvtxDomainHandle_t created = nvtxDomainCreateA("recscope");
    if (created == nullptr) { // The tool did not load.
      at::removeCallback(callback);
    }
    return created;
  }();
  return handle;
}

// A scope is a start/end range and not a push/pop range, since there is no
// telling at its start whether it will end in order and on this thread.
struct Range final : at::ObserverContext {
  nvtxRangeId_t id = 0;
  uint32_t forks = 0;
};

std::unique_ptr<at::ObserverContext> startRange(const at::RecordFunction& fn) {
  if (domain() == nullptr) {
    return nullptr;
  }
  nvtxEventAttributes_t attributes{
      .version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  if (nvtxStringHandle_t handle = names.handleOf(domain(), fn.name())) {
    attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    attributes.message.registered = handle;
  } else {
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = fn.name();
  }
  auto range = std::make_unique<Range>();
  range->id = nvtxDomainRangeStartEx(domain(), &attributes);
  range->forks = forks;
  return range;
}

void endRange(const at::RecordFunction& /*fn*/, at::ObserverContext* context) {
  const auto* range = static_cast<const Range*>(context);
  // A range from before a fork belongs to the parent, which ends it.
  if (range != nullptr && range->forks == forks) {
    nvtxDomainRangeEnd(domain(), range->id);
  }
}

void installNvtx() {
  callback = at::addGlobalCallback(
      at::RecordFunctionCallback(&startRange, &endRange)
          .scopes({at::RecordScope::USER_SCOPE}));
}

#else

void installNvtx() {
  warn(
      "the plugin was built without the NVTX headers, so the attached tool "
      "will not see its scopes. Set CUDA_HOME and run `recscope build "
      "--force`.");
}

#endif

[[maybe_unused]] const bool is_nvtx_installed =
    mayHaveTool() && (installNvtx(), true);

} // namespace
} // namespace recscope::observers

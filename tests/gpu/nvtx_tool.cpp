// An NVTX tool, as Nsight is one, that writes each call as a line to NVTX_LOG.

#ifdef RECSCOPE_HAS_NVTX

#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

namespace {

void log(const std::string& call, const std::string& text) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  static const char* path = std::getenv("NVTX_LOG");
  static const int file = open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
  const std::string line =
      call + "\t" + std::to_string(gettid()) + "\t" + text + "\n";
  if (write(file, line.data(), line.size()) < 0) {
    std::abort();
  }
}

// A handle is the text that it stands for.
const std::string& textOf(const void* handle) {
  return *static_cast<const std::string*>(handle);
}

void* createDomain(const char* name) {
  log("domain", name);
  return new std::string(name);
}

void* registerString(const void* /*domain*/, const char* text) {
  log("register", text);
  return new std::string(text);
}

nvtxRangeId_t start(const void* domain, const nvtxEventAttributes_t* range) {
  static std::atomic<nvtxRangeId_t> last{0};
  const nvtxRangeId_t id = ++last;
  const bool is_registered = range->messageType == NVTX_MESSAGE_TYPE_REGISTERED;
  log("start",
      std::to_string(id) + "\t" + textOf(domain) + "\t" +
          (is_registered ? "handle\t" + textOf(range->message.registered)
                         : std::string("text\t") + range->message.ascii));
  return id;
}

void end(const void* domain, nvtxRangeId_t id) {
  log("end", std::to_string(id) + "\t" + textOf(domain));
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t tables) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(tables(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size);
  const auto set = [&](int id, auto* function) {
    *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  set(NVTX_CBID_CORE2_DomainCreateA, &createDomain);
  set(NVTX_CBID_CORE2_DomainRegisterStringA, &registerString);
  set(NVTX_CBID_CORE2_DomainRangeStartEx, &start);
  set(NVTX_CBID_CORE2_DomainRangeEnd, &end);
  return 1;
}

#endif

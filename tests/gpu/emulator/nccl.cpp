// NCCL, with no data. In a file that they share, ranks post the time at which
// their stream reaches each collective, and it starts once the last has.

#ifdef RECSCOPE_HAS_CUDA_RUNTIME

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "tests/gpu/emulator/machine.h"

using namespace emulator; // NOLINT(google-build-using-namespace)

namespace {

constexpr size_t kFileBytes = 64U << 20U;

struct UniqueId {
  std::array<char, 128> name;
};

struct Communicator {
  std::atomic<int64_t>* words; // The first counts the ranks that have joined.
  size_t rank;
  size_t size;
  std::vector<WorkPtr> launched;
};

// "Group Operation Semantics": a call returns once it is enqueued on the
// stream. NCCL runs those of one communicator in order, whatever their streams.
int collective(Communicator* of, cudaStream_t stream, size_t count, int type) {
  constexpr std::array kBytes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  constexpr int64_t kLatencyNs = 20'000;
  return inRuntime([&](Call& call) {
    const auto bytes = static_cast<int64_t>(count * kBytes.at(type));
    const WorkPtr work = enqueue(
        call,
        resolve(stream),
        {.length_ns = kLatencyNs + (bytes / option("link_gb_a_second")),
         .after = of->launched.empty() ? nullptr : of->launched.back(),
         .arrivals =
             {of->words + 1 + (of->launched.size() * of->size), of->size},
         .rank = of->rank});
    of->launched.push_back(work);
    traceLaunch("ncclDevKernel_Generic", resolve(stream), work);
  });
}

// A rank whose host is busy elsewhere must still post its arrivals.
void planInBackground() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::thread([] {
      while (true) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        const Call call;
        plan();
      }
    }).detach();
  });
}

using Any = void*; // A parameter that is not looked at.

} // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)
extern "C" {

int ncclGetUniqueId(UniqueId* id) {
  *id = {};
  ("nccl-" + std::to_string(getpid()) + "-" + std::to_string(nowNs()))
      .copy(id->name.data(), id->name.size() - 1);
  return 0;
}

// It returns once every rank has called it.
int ncclCommInitRankConfig(
    Communicator** made,
    int size,
    UniqueId id,
    int rank) {
  constexpr int kSystemError = 2;
  const auto path = std::filesystem::temp_directory_path() / id.name.data();
  const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (ftruncate(file, kFileBytes) != 0) {
    return kSystemError;
  }
  auto* words = static_cast<std::atomic<int64_t>*>(
      mmap(nullptr, kFileBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  for (++*words; *words < size;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  unlink(path.c_str());
  *made = new Communicator{
      words, static_cast<size_t>(rank), static_cast<size_t>(size), {}};
  planInBackground();
  return 0;
}

// It "will abort any uncompleted operations".
int ncclCommAbort(Communicator* of) {
  const Call call;
  for (const WorkPtr& work : of->launched) {
    work->arrivals = {};
  }
  return 0;
}

// clang-format off
int ncclAllReduce(
    Any, Any, size_t count, int type, int, Communicator* of, cudaStream_t on) {
  return collective(of, on, count, type);
}

[[gnu::alias("ncclAllReduce")]] decltype(ncclAllReduce) ncclReduceScatter;
[[gnu::alias("ncclAllReduce")]] decltype(ncclAllReduce) ncclBroadcast;

int ncclAllGather(
    Any, Any, size_t count, int type, Communicator* of, cudaStream_t on) {
  return collective(of, on, count, type);
}

int ncclBcast(
    Any, size_t count, int type, int, Communicator* of, cudaStream_t on) {
  return collective(of, on, count, type);
}
// clang-format on

int ncclCommGetAsyncError(Communicator*, int* error) {
  return *error = 0;
}

int ncclCommCount(Communicator* of, int* size) {
  *size = static_cast<int>(of->size);
  return 0;
}

int ncclCommUserRank(Communicator* of, int* rank) {
  *rank = static_cast<int>(of->rank);
  return 0;
}

} // extern "C"
// NOLINTEND(readability-identifier-naming,readability-named-parameter,readability-inconsistent-declaration-parameter-name,readability-non-const-parameter)

// clang-format off
SUCCEEDS(ncclGroupStart)
SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclCommDestroy)
SUCCEEDS(ncclCommFinalize)
SUCCEEDS(ncclCommRegister)
SUCCEEDS(ncclCommDeregister)
// clang-format on

#endif

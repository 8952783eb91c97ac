#pragma once

#include "recording/write/lane.h"
#include "recording/write/memory.h"
#include "recording/write/path_table.h"
#include "recording/write/samples.h"
#include "recording/write/slowest.h"
#include "recording/write/store.h"

namespace recscope::recording {

/// What the processes of one recording have in common.
struct Plan {
  Destination destination;
  std::optional<std::string> keep_slowest;
  std::optional<std::string> step; // The scope that is the step, if any.

  /// Plans a new run, and creates its directory if need be.
  static Plan create(
      const std::filesystem::path& directory,
      std::optional<std::string> keep_slowest,
      std::optional<std::string> step = std::nullopt);
};

/// What a process knows of its own place in the job.
struct Place {
  bool is_child = false; // Another process began the recording.
  std::optional<Role> role; // By default, Main or Child.
  Membership membership{};
  // The process's rank under Slurm or Open MPI, which is used if RANK is not
  // set.
  Membership task{};
};

/// One process's image. Threads write to it through a Lane each.
class Writer {
 public:
  /// At most this many children that died in a scope or failed to allocate keep
  /// their files, as evidence.
  static constexpr size_t kMaxCrashedFiles = 8;
  /// At most this many exited children that deserve a file of their own may
  /// wait for it to be written. Further ones are replaced.
  static constexpr size_t kMaxWaitingFiles = 64;

  /// A child takes the place of one that has exited, and carries over what that
  /// recorded, so a run has about as many files as it has processes at once.
  /// Throws std::filesystem::filesystem_error.
  explicit Writer(const Plan& plan, const Place& place = {});

  Store& store() {
    return store_;
  }

  PathTable& paths() {
    return paths_;
  }

  Slowest& slowest() {
    return slowest_;
  }

  SampleWriter& samples() {
    return samples_;
  }

  MemoryWriter& memory() {
    return memory_;
  }

  const std::optional<std::string>& stepName() const {
    return step_name_;
  }

  /// The lane for statistics that other lanes have no room for. Hold
  /// sharedLaneMutex() while using it.
  Lane& sharedLane() {
    return shared_lane_;
  }

  std::mutex& sharedLaneMutex() {
    return shared_lane_mutex_;
  }

 private:
  bool replaceExitedChild();
  bool replace(Segment& exited);
  void
  inherit(const Contents& contents, Events events, const StepContents& steps);

  Store store_;
  PathTable paths_;
  Slowest slowest_;
  SampleWriter samples_;
  MemoryWriter memory_;
  std::optional<std::string> step_name_;
  std::mutex shared_lane_mutex_;
  Lane shared_lane_;
};

} // namespace recscope::recording

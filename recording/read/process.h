#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>

#include "recording/read/contents.h"
#include "recording/read/listing.h"
#include "recording/read/step_reader.h"

namespace recscope::recording {

/// Receives a message for each problem that leaves the rest of a recording
/// readable.
using OnProblem = std::function<void(const std::string&)>;

/// One process of a run, as it was at the moment of reading.
class Process {
 public:
  enum class State : uint8_t {
    Running, // Its last_ns is the present, less behind_ns.
    Stopped,
    Gone, // It exited or was killed while recording, or has long been silent.
  };

  /// Throws FormatError.
  explicit Process(const Entry& entry);

  /// Fetches the events that it had when it was read, even if the file has been
  /// deleted. `finished` is sorted by start, and includes the kept events.
  Events events(const OnProblem& on_problem, Period period = {}) const;

  /// The scope that had ended last on the main thread.
  std::optional<Event> latest(const OnProblem& on_problem) const;

  /// Fetches its steps, history and stack samples, as they are now.
  StepContents steps(const OnProblem& on_problem) const {
    return fetch<StepContents>(&readSteps, on_problem);
  }

  /// Calls a function of step_reader.h. The result is empty if that fails.
  template <typename Result>
  Result fetch(Result (*read)(const Source&), const OnProblem& on_problem)
      const {
    try {
      return withSource(read);
    } catch (const FormatError& error) {
      on_problem(file.string() + " " + error.what());
      return {};
    }
  }

  const Identity& identity() const {
    return contents.header.identity;
  }

  std::string_view host() const {
    const auto& host = identity().host;
    return {host.begin(), std::ranges::find(host, '\0')};
  }

  bool isWorker() const {
    return role != Role::Main && role != Role::Rank;
  }

  std::filesystem::path file;
  State state = State::Gone;
  /// How long ago the file was written, if the process went on after that.
  std::optional<uint64_t> behind_ns;
  Contents contents;
  // A Run sets these two.
  Role role = Role::Main;
  std::vector<uint32_t> nodes; // By PathId.

 private:
  void inferStateFromFile();

  template <typename Read>
  auto withSource(Read read) const {
    if (!held_) {
      return read(Source(*segment_));
    }
    const Source source(*held_);
    if (readRawHeader(source).identity_checksum !=
        contents.header.identity_checksum) {
      throw FormatError("has been taken over by a later process");
    }
    return read(source);
  }

  // Exactly one of these is set.
  Segment::Ptr segment_;
  std::optional<HeldFile> held_;
};

} // namespace recscope::recording

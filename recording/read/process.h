#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>

#include "recording/read/contents.h"
#include "recording/read/step_reader.h"

namespace recscope::recording {

/// Is told of trouble that leaves the rest of a recording readable.
using OnProblem = std::function<void(const std::string&)>;

/// One file of a run, as it was at the moment of reading.
class Process {
 public:
  enum class State : uint8_t {
    Running, // Its last_ns is the present.
    Stopped,
    Gone, // It exited or was killed while recording, or the file is a copy.
  };

  /// Throws FormatError.
  explicit Process(const std::filesystem::path& path);

  /// Fetches the events of that moment, even if the file has been deleted.
  /// `finished` is sorted by start, and includes the kept events.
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
      return read(Source(held_));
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
  Contents contents;
  // A Run sets these two.
  Role role = Role::Main;
  std::vector<uint32_t> nodes; // By PathId.

 private:
  Process(const std::filesystem::path& path, const Descriptor& descriptor);

  HeldFile held_;
};

} // namespace recscope::recording

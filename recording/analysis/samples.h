// Analyses of the history and the stack samples of one process.
#pragma once

#include <map>
#include <set>

#include "recording/read/step_reader.h"

namespace recscope::recording {

/// One of a window's groups, and how many times to count it.
struct Weight {
  size_t window;
  size_t group;
  double times;
};

struct Breakdown {
  struct Line {
    double ns = 0;
    double native_ns = 0;
  };

  // The key is a path and whether the time is in the backward pass.
  std::map<std::pair<uint32_t, bool>, double> scopes;
  std::map<std::pair<FrameId, Phase>, Line> lines;
};

/// The weighted sum of some groups. With negative weights it is a difference.
Breakdown breakDown(const StepContents& steps, std::span<const Weight> weights);

/// If the steps run inside an event loop, returns its frames and those that
/// started it. A sample there only shows that a step awaits something.
std::set<FrameId> eventLoop(const StepContents& steps);

/// The samples of one line in one stage and phase. A sample belongs to the
/// innermost line of the user's code in its stack, or else to its innermost
/// line.
struct SampledLine {
  FrameId frame;
  Stage stage;
  Phase phase;
  bool is_idle;
  bool is_import; // The line imports a library.
  uint64_t ns;
  uint64_t operator_ns;
};

/// Returns all lines, the largest first. Waits for other ranks to join a
/// process group are put in the phase Communication.
std::vector<SampledLine> sampledLines(const StepContents& steps);

/// Samples taken in the loading of data.
struct Loading {
  /// The user's innermost line inside a fetch, or else the innermost line.
  FrameId frame;
  Phase phase;
  bool is_fetch; // It is inside a dataset or a collate function.
  uint64_t ns;
  uint64_t waiting_ns;
};

/// Returns the 64 largest, the largest first.
std::vector<Loading> loading(const StepContents& steps);

/// A possible hot spot: a call whose time is nearly all overhead. That is time
/// outside the model's own computing and outside phases such as loading data.
struct Spot {
  FrameId call;
  FrameId frame; // The innermost line that has most of its time.
  Phase phase;
  PathId path;
  uint64_t ns;
  uint64_t waiting_ns;
};

/// Which operators count as overhead when they run outside the model's passes.
enum class Operators : uint8_t {
  None,
  OfLibraries, // Those that a library calls, as to set up, load or convert.
  All,
};

/// Returns the 64 largest, the largest first.
std::vector<Spot>
spots(const StepContents& steps, Stage stage, Operators operators);

} // namespace recscope::recording

// Reads the sections of format/steps.h, and trusts no byte of them. A file that
// lacks them has no steps and no samples. Every function here may throw
// FormatError.
#pragma once

#include <string>

#include "recording/format/notes.h"
#include "recording/read/close_ups.h"
#include "recording/read/memory_reader.h"

namespace recscope::recording {

struct Frame {
  FrameId parent = 0;
  std::string file;
  std::string function;
  uint32_t line = 0;
  Owner owner = Owner::Library;
  /// A library's file as it lies in its root, such as "torch/optim/adam.py".
  std::string module;
};

struct StepContents {
  std::vector<StepRecord> recent; // Oldest first.
  std::vector<Window> windows;
  std::vector<Frame> frames{1}; // Each after its parent.
  std::vector<SampleCell> samples;
  MemoryContents memory; // Its lines are among the frames.
  std::vector<CloseUp> close_ups;
  std::vector<Note> notes;
};

/// The phases and frames in the result are all valid. Its paths are unchecked.
StepContents readSteps(const Source& source);

// The next three run for every rank of a job, so they read little and verify no
// checksum of a section.

/// The recent steps, and the windows if those do not reach back to the first.
StepContents readStepTimes(const Source& source);

/// The rank's latest launches of collectives, oldest first.
std::vector<Launch> readLaunches(const Source& source);

/// Only the frames and the samples.
StepContents readStacks(const Source& source);

// The rest are the parts of readSteps, which the publisher also uses to copy a
// live image. They check only sizes.

struct SampleCopy {
  std::vector<SampleCell> cells;
  std::vector<StackFrame> frames;
  std::vector<char> text;
};

/// Leaves out a note that a live job is replacing.
std::vector<Note> readNotes(const SectionReader& sections);
SampleCopy copySamples(SectionReader& sections);

/// Gets some places of the ring of recent steps, from the place `first`. An
/// empty place has the number 0.
using RecentVisitor =
    std::function<void(size_t first, std::span<const StepRecord>)>;
/// Visits the first `count` places of the ring.
void visitRecent(
    SectionReader& sections,
    size_t count,
    const RecentVisitor& visit);

using WindowVisitor = std::function<void(size_t index, const Window&)>;
/// Visits the history's windows in order, and returns their number. If a live
/// job merges its windows meanwhile, this begins again at the index 0.
size_t visitWindows(SectionReader& sections, const WindowVisitor& visit);

} // namespace recscope::recording

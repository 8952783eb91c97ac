#pragma once

#include <unordered_map>

#include "recording/read/step_reader.h"
#include "recording/write/store.h"

namespace recscope::recording {

struct SampledFrame {
  std::string_view file;
  std::string_view function;
  uint32_t line;
};

/// Keeps stack samples as a tree of frames. Not thread-safe.
class SampleWriter {
 public:
  explicit SampleWriter(Store& store);

  /// Adds `stack`, which has the outermost frame first, and returns the
  /// innermost frame that there was room for. Imports and compilers produce new
  /// stacks without end, so stacks with `is_start_up` may fill only half of the
  /// table.
  FrameId intern(std::span<const SampledFrame> stack, bool is_start_up);

  /// The innermost frame of user code at or above `frame`, or `frame` itself if
  /// there is none.
  FrameId lineOf(FrameId frame) const {
    return user_frames_[frame] != 0 ? user_frames_[frame] : frame;
  }

  /// Returns false if there is no room.
  bool add(SampleKey key, Activity activity, uint64_t ns);

  /// Moves time that was added under one key to another, if there is room.
  void move(SampleKey from, SampleKey to, Activity activity, uint64_t ns);

  /// Carries over what another process recorded. `paths` maps that process's
  /// path ids to ours.
  void inherit(const StepContents& contents, std::span<const PathId> paths);

 private:
  std::optional<FrameId>
  child(FrameId parent, const SampledFrame& frame, uint32_t share);
  std::optional<uint32_t> offsetOf(std::string_view text, uint32_t share);
  SampleCell* cellOf(SampleKey key);

  Store& store_;
  Samples& samples_;
  // The key is a hash of the frame's file, function, line and parent.
  std::unordered_map<uint64_t, FrameId> frames_;
  std::vector<FrameId> user_frames_{0}; // By FrameId.
  // Where each name is in the samples' text.
  std::unordered_map<std::string_view, uint32_t> offsets_;
  std::unordered_map<uint64_t, SampleCell*> cells_;
};

} // namespace recscope::recording

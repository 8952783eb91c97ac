// Reads the user's source around a sampled line. A wait for a lock looks the
// same as a wait on a queue that is written in C, and a sleep that is part of
// the work looks the same as one that polls for work. Only the source tells
// them apart.
#pragma once

#include <map>

#include "recording/write/samples.h"

namespace recscope::observers {

/// Not thread-safe. Each method returns false if the file cannot be read.
class SourceLines {
 public:
  bool takesALock(const recording::SampledFrame& frame);

  /// Whether the line is the sleep of a polling loop, after which the code only
  /// looks for work again.
  bool polls(const recording::SampledFrame& frame);

 private:
  // A line and its neighbours, without indentation or comments. Empty lines are
  // skipped.
  struct Around {
    std::string before;
    std::string line;
    std::string after;
    bool ends_a_block = true;
  };

  const Around& around(const recording::SampledFrame& frame);

  std::map<std::pair<std::string, uint32_t>, Around> known_;
};

} // namespace recscope::observers

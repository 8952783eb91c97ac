// The scopes that are recognized by name as a step, a phase or communication.
// PyTorch opens all of them but the step's, even in a job with no labels.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "recording/format/names.h"

namespace recscope::recording {

enum class Mark : uint8_t {
  None,
  Step,
  Data,
  OptimizerStep,
  Optimizer,
  Communication, // The thread that opens the scope is busy communicating.
  Collective, // The scope runs beside the thread that waits for it.
};

inline Mark markOf(
    std::string_view name,
    const std::optional<std::string>& step) {
  constexpr auto kPrefixes = std::to_array<std::pair<std::string_view, Mark>>({
      {"enumerate(DataLoader)#", Mark::Data},
      {"Optimizer.step#", Mark::OptimizerStep},
      {"Optimizer.zero_grad#", Mark::Optimizer},
      {"FSDP::all_gather", Mark::Communication},
      {"FSDP::post_backward_reduce", Mark::Communication},
      {"FSDP::post_backward_rs_wait", Mark::Communication},
      {"gloo:", Mark::Collective},
      {"mpi:", Mark::Collective},
  });
  if (step && isNamed(name, *step)) {
    return Mark::Step;
  }
  for (const auto& [prefix, mark] : kPrefixes) {
    if (name.starts_with(prefix)) {
      // A send stays open while its rank goes on with its work.
      return mark == Mark::Collective && isMessage(name) ? Mark::None : mark;
    }
  }
  return Mark::None;
}

/// Whether a scope gathers, reduces or waits for other ranks, on behalf of
/// whichever layer it lies in.
inline bool isCommunication(std::string_view name) {
  switch (name.empty() ? '\0' : name.front()) {
    // FSDP1's labels begin with an underscore, except for `forward`, which is
    // not communication.
    case 'F':
      return name.starts_with("FSDP::") ||
          name.starts_with("FullyShardedDataParallel._");
    case 'g':
      return name.starts_with("gloo:");
    case 'm':
      return name.starts_with("mpi:");
    case 'n':
      return name.starts_with("nccl:");
    case 'x':
      return name.starts_with("xccl:");
    default:
      return false;
  }
}

/// Must match COMPILING in python/recscope/_common/names.py.
constexpr std::string_view kCompiling = "(compiling)";

} // namespace recscope::recording

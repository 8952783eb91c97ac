// The scopes whose names tell where a step or one of its phases is. PyTorch
// opens all but the step's own in a job that has no labels.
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
  Communication, // The thread that opens it is busy with that.
  Collective, // It runs beside the thread that waits for it.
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
      {"gloo:", Mark::Collective},
      {"mpi:", Mark::Collective},
  });
  if (step && isNamed(name, *step)) {
    return Mark::Step;
  }
  for (const auto& [prefix, mark] : kPrefixes) {
    if (name.starts_with(prefix)) {
      return mark;
    }
  }
  return Mark::None;
}

} // namespace recscope::recording

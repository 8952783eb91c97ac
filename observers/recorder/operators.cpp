// Lets a process record through torch.ops alone, without the recscope package.

#include <c10/util/env.h>
#include <torch/library.h>

#include "classes/registration.h"
#include "classes/torch_private.h"
#include "observers/recorder/public.h"
#include "observers/recorder/recorder.h"

namespace recscope::observers {
namespace {

using Strings = std::vector<std::string>;

std::string expandHome(std::string path) {
  const auto home = c10::utils::get_env("HOME");
  return home && (path == "~" || path.starts_with("~/"))
      ? path.replace(0, 1, *home)
      : path;
}

void record(
    const std::string& directory,
    bool ops,
    const std::optional<std::string>& keep_slowest,
    bool gpu,
    const std::optional<std::string>& step,
    bool memory) {
  startRecorder(
      expandHome(directory),
      {.ops = ops,
       .keep_slowest = keep_slowest,
       .gpu = gpu,
       .step = step,
       .memory = memory});
}

void stopRecording() {
  stopRecorder(0);
}

using Numbers = c10::Dict<std::string, int64_t>;

void load(torch::jit::Stack& stack) {
  std::vector<Strings> paths;
  c10::List<Numbers> rows;
  const recording::Run run =
      readAndWarn(expandHome(stack.back().toStringRef()));
  for (const recording::Tree::Row& row : run.tree().stats()) {
    // A Dict is a handle, so even a const one can take new items.
    const Numbers numbers;
    for (const recording::Column& column : recording::kColumns) {
      if (const auto number = row.number(column.name)) {
        numbers.insert(std::string(column.name), static_cast<int64_t>(*number));
      }
    }
    const auto path = run.tree().pathOf(row.node);
    paths.emplace_back(path.begin(), path.end());
    rows.push_back(numbers);
  }
  stack.back() = paths;
  stack.emplace_back(std::move(rows));
}

const AtLoad recorder_registration([] {
  define(
      "record(str directory, bool ops=False, str? keep_slowest=None, bool "
      "gpu=False, str? step=None, bool memory=False) -> ()",
      torch::CppFunction(TORCH_FN(record)));
  define("stop_recording() -> ()", torch::CppFunction(TORCH_FN(stopRecording)));
  torch_private::defineJitOperator(
      "recscope::load(str directory) -> (str[][], Dict(str, int)[])", &load);
});

} // namespace

} // namespace recscope::observers

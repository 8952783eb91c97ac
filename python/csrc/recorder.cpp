#include "python/csrc/bindings.h"

namespace recscope::python {
namespace {

// Releases the GIL around the call, since the recorder may wait for the disk,
// for the GPU or for other threads.
template <typename Function, typename... Arguments>
void callRecorder(Function function, Arguments... arguments) {
  check([&] {
    const WithoutGil released;
    return function(arguments...);
  }());
}

// A copy of the RecordingConfig of _capture/config.py. It owns the texts that
// `fields` points to.
class RecordingConfig {
 public:
  explicit RecordingConfig(py::handle given)
      : directory_(given.attr("directory").cast<std::string>()),
        keep_slowest_(
            given.attr("keep_slowest").cast<std::optional<std::string>>()),
        step_(given.attr("step").cast<std::optional<std::string>>()),
        fields{
            .directory = textOf(directory_),
            .keep_slowest =
                keep_slowest_ ? textOf(*keep_slowest_) : RecscopeText{},
            .step = step_ ? textOf(*step_) : RecscopeText{},
            .ops = given.attr("ops").cast<bool>(),
            .gpu = given.attr("gpu").cast<bool>(),
            .memory = given.attr("memory").cast<bool>(),
            .is_restored = given.attr("is_restored").cast<bool>(),
            .run = given.attr("run").cast<uint64_t>(),
            .main_pid = given.attr("main_pid").cast<uint32_t>(),
            .main_segment = given.attr("main_segment").cast<int>()} {}
  RecordingConfig(const RecordingConfig&) = delete;
  RecordingConfig& operator=(const RecordingConfig&) = delete;

 private:
  std::string directory_;
  std::optional<std::string> keep_slowest_;
  std::optional<std::string> step_;

 public:
  RecscopeConfig fields;
};

void bindMemory(py::module_& module) {
  py::enum_<RecscopeUse>(module, "Use")
      .value("OTHER", RecscopeUse::Other)
      .value("PARAMETERS", RecscopeUse::Parameters)
      .value("GRADIENTS", RecscopeUse::Gradients)
      .value("OPTIMIZER_STATE", RecscopeUse::OptimizerState);
  // This call keeps the GIL, so that no other Python thread changes the
  // tensors.
  module.def(
      "note_use",
      [](const std::vector<uintptr_t>& tensors,
         RecscopeUse use,
         bool are_earlier) {
        check(plugin.note_use(
            reinterpret_cast<void* const*>(tensors.data()),
            tensors.size(),
            use,
            are_earlier));
      });
  module.def("follow_cuda", [](const std::vector<uint64_t>& capacities) {
    callRecorder(plugin.follow_cuda, capacities.data(), capacities.size());
  });
}

} // namespace

void bindRecorder(py::module_& module) {
  bindMemory(module);
  module.def("start_recording", [](py::handle given) {
    RecordingConfig config(given);
    callRecorder(plugin.start_recording, &config.fields);
    const RecscopeConfig& begun = config.fields;
    return py::make_tuple(
        py::bytes(begun.directory.data, begun.directory.size),
        begun.run,
        begun.main_pid,
        begun.main_segment);
  });
  module.def("join_recording", [](py::handle given) {
    const RecordingConfig config(given);
    callRecorder(plugin.join_recording, &config.fields);
  });
  module.def("host_recording", [](py::handle given) {
    const RecordingConfig config(given);
    callRecorder(plugin.host_recording, &config.fields);
  });
  module.def("stop_recording", [](uint64_t run) {
    callRecorder(plugin.stop_recording, run);
  });
  module.def("stop_before_exit", [] { callRecorder(plugin.stop_before_exit); });
  module.def("set_rank", [](int32_t rank, uint32_t world_size) {
    callRecorder(plugin.set_rank, rank, world_size);
  });
  module.def("set_task", [](int32_t rank, uint32_t world_size) {
    callRecorder(plugin.set_task, rank, world_size);
  });
  module.def("set_role", [](std::string_view role) {
    callRecorder(plugin.set_role, textOf(role));
  });
  module.def("count_loss", [](std::string_view cause) {
    callRecorder(plugin.count_loss, textOf(cause));
  });
  module.def("open_file", [] { callRecorder(plugin.open_file); });
  module.def("check_gpu", [] { callRecorder(plugin.check_gpu); });
  module.def("attach_gpu", [] { callRecorder(plugin.attach_gpu); });
  module.def("yield_gpu", [] { callRecorder(plugin.yield_gpu); });
}

} // namespace recscope::python

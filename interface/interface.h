// All that the Python extension knows of the plugin. It has only plain structs
// and functions, and names nothing of LibTorch's, so one build of the extension
// serves every release of torch, and one build of the plugin every release of
// Python.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

/// Increase this whenever a declaration in this file changes.
constexpr uint32_t kRecscopeInterfaceVersion = 9;

/// UTF-8, or a path's bytes. It is absent if `data` is null.
struct RecscopeText {
  const char* data;
  size_t size;
};

enum class RecscopeErrorKind : uint8_t {
  BadArgument,
  File,
  GpuUnavailable,
  OutOfMemory,
  Other,
};

/// An error is valid until the thread next calls a function that can return
/// one.
struct RecscopeError {
  RecscopeErrorKind kind;
  RecscopeText message;
  // These two are set only for an error of the kind File.
  int error_number;
  RecscopeText path;
};

struct RecscopeScope;
struct RecscopeSharedScope;
struct RecscopeHiddenFrame;
struct RecscopeObserver;
struct RecscopeEvent;

/// Mirrors recscope::Move in classes/context.h.
enum class RecscopeMove : uint8_t { Suspend, Resume, Detach };

/// An asyncio task, within which scopes nest.
struct RecscopeTask {
  /// The id is null outside any task. Otherwise it is unique, and 2 more than a
  /// multiple of 4.
  const void* id = nullptr;
  /// Changes whenever other tasks may have run.
  uint64_t step = 0;

  bool operator==(const RecscopeTask&) const = default;
};

/// These hooks read and set the scope that the running context passes on to the
/// tasks that it starts. Neither transfers ownership of the scope. See
/// observers/recorder/tasks.h.
struct RecscopeTaskHooks {
  RecscopeSharedScope* (*handed)();
  void (*hand_on)(RecscopeSharedScope* scope);
};

/// The callbacks through which a compiled graph begins and ends its labels,
/// which it knows by number. See ops/slots.h.
struct RecscopeSlots {
  void (*begin)(void* context, int64_t number);
  void (*end)(void* context, int64_t number);
  void* context; // Null outside a graph's call.
};

/// The texts and `parent` are valid as long as the event is.
struct RecscopeEventFields {
  RecscopeText name;
  RecscopeText args;
  RecscopeText kind;
  int64_t sequence_nr;
  int64_t thread_id;
  int64_t duration_ns; // Negative until the event has ended.
  bool has_inputs;
  const RecscopeEvent* parent;
};

struct RecscopeObserverOptions {
  void (*call)(void* callback, const RecscopeEvent* event);
  // These two are passed to `call` as its `callback`. A null one is skipped.
  void* on_enter;
  void* on_exit;
  const RecscopeText* kinds;
  size_t num_kinds;
  bool inputs;
  double sample;
};

/// Mirrors RecordingConfig in observers/recorder/recorder.h.
struct RecscopeConfig {
  RecscopeText directory;
  RecscopeText keep_slowest;
  RecscopeText step;
  bool ops;
  bool gpu;
  bool memory;
  bool is_restored;
  uint64_t run;
  uint32_t main_pid;
  int main_segment;
};

/// The phases that no scope marks, and that the extension therefore reports.
enum class RecscopePhase : uint8_t {
  Data,
  // These three are calls of an outermost module. See CallKind in
  // observers/steps/phase_log.h.
  TrainingCall,
  InferenceCall,
  EvaluationCall,
  Backward,
  Gradient, // A backward pass that returns its gradients.
  OptimizerStep,
  Checkpoint,
  Compile,
  Replay, // The replay of a captured device graph, such as a CUDA graph.
  TrainingReplay, // The replay of a graph that holds an optimizer's step.
  Communication,
};

/// Describes a device as Accelerators in recording/format/steps.h does. A field
/// that is unknown is 0 or empty.
struct RecscopeDevice {
  RecscopeText name; // Such as "cuda:0".
  bool is_timed;
  RecscopeText model;
  RecscopeText bus_id;
  uint32_t capability;
  bool uses_tf32;
  uint64_t memory_bytes;
  uint64_t reserved_bytes;
};

/// Mirrors StepTotals in observers/steps/steps.h.
struct RecscopeStepTotals {
  uint64_t steps;
  uint64_t device_steps;
  uint64_t probed_steps;
  uint64_t device_idle_ns;
  uint64_t longest_ns;
  uint64_t rss_bytes;
  // NOLINTBEGIN(modernize-avoid-c-arrays): by recscope::recording::Phase
  uint64_t phases[11];
  uint64_t device_phases[11];
  // NOLINTEND(modernize-avoid-c-arrays)
};

/// The kinds of work that get a frame on the recorder's stack without being a
/// scope. See Role in observers/recorder/frame.h.
enum class RecscopeFrameKind : uint8_t {
  BackwardPass,
  Rerun,
  Communication,
  HandedWork,
};

enum class RecscopeCloseUps : uint8_t { Never, Scheduled, Always };

struct RecscopeFrame {
  RecscopeText file;
  RecscopeText function;
  uint32_t line;
};

/// Mirrors LibraryRoot in recording/write/owners.h.
struct RecscopeLibraryRoot {
  RecscopeText prefix;
  size_t root_bytes;
};

/// A sampled Python stack, which is valid until the caller's next sample.
struct RecscopeStack {
  const RecscopeFrame* frames; // The outermost first.
  size_t num_frames;
  bool holds_the_gil;
  size_t num_threads; // How many threads the interpreter had a moment ago.
};

enum class RecscopeSampled : uint8_t {
  Taken,
  NoStack, // The thread runs no Python.
  Torn, // Its stack changed too fast to be read.
  Off, // No stack of this process can be read.
};

/// Reads the Python stack of the thread whose pthread_t is `thread`, without
/// stopping that thread. It is called on one of the plugin's threads, and never
/// blocks.
using RecscopeSampler =
    RecscopeSampled (*)(uint64_t thread, RecscopeStack* stack);

/// Says which line of Python and which asyncio task the calling thread is
/// running. None of these functions may take the GIL or any other lock.
struct RecscopeLocator {
  /// Returns a number that is always the same for one place in the code, or 0
  /// if the thread runs no Python.
  uint64_t (*identify_line)();
  void (*describe_line)(void (*report)(void*, const RecscopeFrame*), void*);
  /// Returns the id of the running task. The answer is certain only if a scope
  /// has begun or ended since the last switch of tasks. Otherwise this clears
  /// `is_sure`, and may return null or a task that has ended.
  const void* (*guess_task)(bool* is_sure);
};

/// Mirrors Use in recording/format/memory.h.
enum class RecscopeUse : uint8_t {
  Other,
  Parameters,
  Gradients,
  OptimizerState,
};

/// A function that can fail returns an error or null. None of them throws.
struct RecscopeInterface {
  uint32_t version; // This must stay the first field in every version.

  // Scopes. A scope that nothing observes is null, and need not be ended.
  bool (*may_be_tracing)();
  bool (*is_making_graph)();
  RecscopeScope* (*begin_scope)(RecscopeText name, RecscopeText args);
  RecscopeScope* (*begin_call)(RecscopeText name, RecscopeText module_class);
  void (*end_scope)(RecscopeScope* scope);
  void (*move_scope)(const RecscopeScope* scope, RecscopeMove move);
  // Passes ownership of the scope to the thread's next call of the operator
  // recscope::_take_scope.
  void (*offer_scope)(RecscopeScope* scope);
  RecscopeSlots (*exchange_slots)(RecscopeSlots slots);

  // What the plugin asks of the interpreter. See classes/context.h.
  void (*set_task_hook)(RecscopeTask (*hook)());
  void (*set_unblock_hook)(void (*hook)(void (*work)(void*), void* context));

  // Observers. Removing one waits for its callbacks, and so does freeing it.
  const RecscopeError* (*add_observer)(
      const RecscopeObserverOptions* options,
      RecscopeObserver** added);
  void (*remove_observer)(RecscopeObserver* observer);
  void (*free_observer)(RecscopeObserver* observer);
  // Returns null if memory runs out.
  RecscopeEvent* (*copy_event)(const RecscopeEvent* event);
  void (*free_event)(RecscopeEvent* event);
  RecscopeEventFields (*describe_event)(const RecscopeEvent* event);
  const RecscopeError* (*offer_inputs)(const RecscopeEvent* event);

  // The recorder. See observers/recorder/recorder.h.
  const RecscopeError* (*start_recording)(RecscopeConfig* to_complete);
  const RecscopeError* (*join_recording)(const RecscopeConfig* config);
  const RecscopeError* (*host_recording)(const RecscopeConfig* config);
  const RecscopeError* (*stop_recording)(uint64_t run);
  const RecscopeError* (*stop_before_exit)();
  const RecscopeError* (*set_rank)(int32_t rank, uint32_t world_size);
  const RecscopeError* (*set_task)(int32_t rank, uint32_t world_size);
  const RecscopeError* (*set_role)(RecscopeText role);
  const RecscopeError* (*count_loss)(RecscopeText cause);
  const RecscopeError* (*check_gpu)();
  const RecscopeError* (*attach_gpu)();
  const RecscopeError* (*yield_gpu)();
  const RecscopeError* (*open_file)();

  // Following tasks, which null hooks turn off. Any thread may retain or
  // release a shared scope.
  void (*follow_tasks)(const RecscopeTaskHooks* hooks);
  void (*retain_shared)(RecscopeSharedScope* scope);
  void (*release_shared)(RecscopeSharedScope* scope);

  // Work that has no row of its own, such as a backward pass. See
  // observers/recorder/phases.h.
  RecscopeHiddenFrame* (
      *begin_hidden_frame)(RecscopeFrameKind kind, uint64_t origin);
  uint64_t (*current_origin)();
  void (*end_hidden_frame)(RecscopeHiddenFrame* frame);

  // Steps. See observers/recorder/phases.h and observers/steps/.
  bool (*is_grad_enabled)();
  uint64_t (*begin_phase)(RecscopePhase phase);
  // `model` and `identity` are as in Beginning, of observers/steps/phase_log.h.
  // `input` is a c10::TensorImpl, or null. `list_length` is the length of the
  // call's first argument if that is a list, and otherwise 0.
  uint64_t (*begin_call_phase)(
      RecscopePhase phase,
      uint64_t model,
      uint64_t identity,
      const void* input,
      size_t list_length);
  void (*end_phase)(uint64_t token, bool has_raised);
  void (*note_optimizer)(uint64_t identity);
  void (*end_step)();
  void (*begin_training)(uint64_t number);
  void (*end_training)();
  void (*expect_optimizer)();
  void (*note_thread)(bool is_daemon);
  void (*note)(RecscopeText key, RecscopeText json);
  // `parameter` is a c10::TensorImpl. See torch_private::numGraphEdgesTo.
  uint64_t (*count_graph_edges)(void* parameter);
  void (*note_birth)(uint64_t birth_ns);
  void (*add_early_sample)(
      const RecscopeFrame* frames,
      size_t count,
      uint64_t ns);
  // Returns false unless the process is recording. `longest_ns` covers the
  // recent steps from the index `first` on.
  bool (*step_totals)(uint64_t first, RecscopeStepTotals* totals);
  void (*begin_collection)(bool is_full);
  void (*end_collection)();
  const RecscopeError* (*use_device)(const RecscopeDevice* device);
  void (*begin_graph_capture)();
  void (*end_graph_capture)();
  void (*set_sampler)(RecscopeSampler sampler);
  void (*pause_threads)();
  void (*resume_threads)();

  // See observers/close_ups/.
  void (*set_close_ups)(RecscopeCloseUps when);
  uint64_t (*close_up)();
  uint64_t (*begin_layer)(
      RecscopeText name,
      RecscopeText module_class,
      uint64_t spent_ns);
  void (*end_layer)(uint64_t token);

  // See recording/write/owners.h.
  const RecscopeError* (
      *set_library_roots)(const RecscopeLibraryRoot* roots, size_t count);
  bool (*is_library)(RecscopeText file);

  // Memory. See observers/memory/. Each of `tensors` is a c10::TensorImpl.
  void (*set_locator)(const RecscopeLocator* locator);
  const RecscopeError* (*note_use)(
      void* const* tensors,
      size_t count,
      RecscopeUse use,
      bool are_earlier);
  const RecscopeError* (*follow_cuda)(const uint64_t* capacities, size_t count);
};

/// The one symbol that the extension looks up.
__attribute__((visibility("default"))) const RecscopeInterface*
recscopeInterface();

} // extern "C"

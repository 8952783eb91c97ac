#include "interface/interface.h"

#include <c10/core/GradMode.h>

#include <span>

#include "classes/context.h"
#include "classes/scope_start.h"
#include "classes/torch_private.h"
#include "observers/callbacks/kinds.h"
#include "observers/callbacks/operators.h"
#include "observers/close_ups/tracer.h"
#include "observers/gpu/gpu_unavailable.h"
#include "observers/locator.h"
#include "observers/memory/cuda_allocator.h"
#include "observers/memory/uses.h"
#include "observers/recorder/memory.h"
#include "observers/recorder/phases.h"
#include "observers/recorder/recorder.h"
#include "observers/recorder/tasks.h"
#include "ops/profiler_handle.h"
#include "ops/slots.h"
#include "recording/write/owners.h"

namespace recscope {
namespace {

std::string_view viewOf(RecscopeText text) {
  return {text.data, text.size};
}

RecscopeText textOf(std::string_view view) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it has the size
  return {view.data(), view.size()};
}

const RecscopeError* describeCurrentException() noexcept {
  thread_local std::exception_ptr kept; // It owns the texts of `described`.
  thread_local RecscopeError described;
  using enum RecscopeErrorKind;
  kept = std::current_exception();
  try {
    throw;
  } catch (const std::filesystem::filesystem_error& error) {
    described = {
        File,
        textOf(error.what()),
        error.code().value(),
        textOf(error.path1().native())};
  } catch (const std::invalid_argument& error) {
    described = {BadArgument, textOf(error.what())};
  } catch (const observers::GpuUnavailable& error) {
    described = {GpuUnavailable, textOf(error.what())};
  } catch (const std::bad_alloc& error) {
    described = {OutOfMemory, textOf(error.what())};
  } catch (const std::exception& error) {
    described = {Other, textOf(error.what())};
  }
  return &described;
}

// Calls `Function`, and returns its exception as a RecscopeError, or null if it
// throws none.
template <auto Function, typename... Arguments>
const RecscopeError* guarded(Arguments... arguments) {
  try {
    Function(arguments...);
    return nullptr;
  } catch (const std::exception&) {
    return describeCurrentException();
  }
}

C10_ALWAYS_INLINE RecscopeScope*
begin(RecscopeText name, RecscopeText args, RecscopeText module_class) {
  try {
    return static_cast<RecscopeScope*>(
        beginRecord(viewOf(name), viewOf(args), viewOf(module_class)));
  } catch (const std::bad_alloc&) {
    return nullptr; // The job may well go on without this scope.
  }
}

static_assert(
    static_cast<Move>(RecscopeMove::Suspend) == Move::Suspend &&
    static_cast<Move>(RecscopeMove::Resume) == Move::Resume &&
    static_cast<Move>(RecscopeMove::Detach) == Move::Detach);

const Event& eventOf(const RecscopeEvent* event) {
  return *reinterpret_cast<const Event*>(event);
}

const RecscopeEvent* handleOf(const Event* event) {
  return reinterpret_cast<const RecscopeEvent*>(event);
}

void addObserver(
    const RecscopeObserverOptions* given,
    RecscopeObserver** added) {
  ObserverOptions options{
      .kinds = {}, .inputs = given->inputs, .sample = given->sample};
  for (const RecscopeText kind : std::span(given->kinds, given->num_kinds)) {
    options.kinds.push_back(observers::kindNamed(viewOf(kind)));
  }
  const auto wrap = [call = given->call](void* callback) {
    return callback == nullptr
        ? Observer::Callback()
        : [=](const Event& event) { call(callback, handleOf(&event)); };
  };
  *added = reinterpret_cast<RecscopeObserver*>(new Observer(
      wrap(given->on_enter), wrap(given->on_exit), std::move(options)));
}

RecscopeEvent* copyEvent(const RecscopeEvent* event) {
  try {
    return reinterpret_cast<RecscopeEvent*>(new Event(eventOf(event)));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

RecscopeEventFields describeEvent(const RecscopeEvent* handle) {
  const Event& event = eventOf(handle);
  return {
      .name = textOf(event.name),
      .args = event.args ? textOf(*event.args) : RecscopeText{},
      .kind = textOf(observers::nameOf(event.kind)),
      .sequence_nr = event.sequence_nr,
      .thread_id = event.thread_id,
      .duration_ns = event.duration_ns.value_or(-1),
      .has_inputs = event.inputs_owner != nullptr,
      .parent = handleOf(event.parent.get())};
}

void offerInputs(const RecscopeEvent* event) {
  observers::offerInputs(eventOf(event));
}

observers::RecordingConfig configOf(const RecscopeConfig& given) {
  observers::RecordingConfig config{
      .destination =
          {.directory = viewOf(given.directory),
           .run = given.run,
           .main_pid = given.main_pid,
           .is_restored = given.is_restored},
      .options = {.ops = given.ops, .gpu = given.gpu, .memory = given.memory},
      .main_segment = given.main_segment};
  if (given.keep_slowest.data != nullptr) {
    config.options.keep_slowest = viewOf(given.keep_slowest);
  }
  if (given.step.data != nullptr) {
    config.options.step = viewOf(given.step);
  }
  return config;
}

void startRecording(RecscopeConfig* given) {
  const auto asked = configOf(*given);
  thread_local observers::RecordingConfig
      started; // It owns the directory's path.
  started =
      observers::startRecorder(asked.destination.directory, asked.options);
  given->directory = textOf(started.destination.directory.native());
  given->run = started.destination.run;
  given->main_pid = started.destination.main_pid;
  given->main_segment = started.main_segment;
}

template <void (*Join)(const observers::RecordingConfig&)>
void join(const RecscopeConfig* given) {
  Join(configOf(*given));
}

// Returns the value of `Enum` whose name is `name`. `names` is indexed by
// value.
template <typename Enum>
Enum named(std::span<const std::string_view> names, RecscopeText name) {
  const auto found = std::ranges::find(names, viewOf(name));
  if (found == names.end()) {
    throw std::invalid_argument("unknown name: " + std::string(viewOf(name)));
  }
  return static_cast<Enum>(found - names.begin());
}

void setRole(RecscopeText role) {
  observers::setRole(named<recording::Role>(recording::kRoleNames, role));
}

void countLoss(RecscopeText cause) {
  observers::countLoss(named<recording::Loss>(recording::kLossNames, cause));
}

observers::PhaseStart beginningOf(RecscopePhase phase) {
  using observers::CallKind;
  using observers::StepSource;
  using enum recording::Phase;
  static constexpr auto kBeginnings = std::to_array<observers::PhaseStart>({
      {Data},
      {Forward, CallKind::Training},
      {Forward, CallKind::Inference},
      {Forward, CallKind::Evaluation},
      {.phase = Backward, .source = StepSource::Backward},
      {.phase = Backward, .source = StepSource::Gradient},
      {.phase = Optimizer, .source = StepSource::Optimizer},
      {Checkpoint},
      {Compile},
      {.phase = Forward, .source = StepSource::Model, .is_replay = true},
      {.phase = Forward, .source = StepSource::Optimizer, .is_replay = true},
  });
  return phase == RecscopePhase::Communication
      ? observers::communication()
      : kBeginnings[static_cast<size_t>(phase)];
}

uint64_t beginCallPhase(
    RecscopePhase phase,
    uint64_t model,
    uint64_t identity,
    const void* input,
    size_t list_length) {
  observers::PhaseStart what = beginningOf(phase);
  if (!what.is_replay) {
    what.source = model != 0 ? observers::StepSource::Model
                             : observers::StepSource::Module;
  }
  what.model = model;
  what.identity = identity;
  what.input = observers::InputSize::of(
      static_cast<const c10::TensorImpl*>(input), list_length);
  return observers::beginPhase(what);
}

void addEarlySample(const RecscopeFrame* frames, size_t count, uint64_t ns) {
  std::vector<recording::SampledFrame> stack;
  for (const RecscopeFrame& frame : std::span(frames, count)) {
    stack.push_back({viewOf(frame.file), viewOf(frame.function), frame.line});
  }
  observers::addEarlySample(stack, ns);
}

void setLibraryRoots(const RecscopeLibraryRoot* roots, size_t count) {
  std::vector<recording::LibraryRoot> copies;
  for (const RecscopeLibraryRoot& root : std::span(roots, count)) {
    copies.push_back({std::string(viewOf(root.prefix)), root.root_bytes});
  }
  recording::setLibraryRoots(std::move(copies));
}

void useDevice(const RecscopeDevice* given) {
  recording::Accelerators facts{
      .capability = given->capability,
      .uses_tf32 = given->uses_tf32 ? 1U : 0U,
      .memory_bytes = given->memory_bytes,
      .reserved_bytes = given->reserved_bytes};
  viewOf(given->model).copy(facts.model.data(), facts.model.size() - 1);
  observers::useDevice(
      {c10::Device(std::string(viewOf(given->name))),
       given->is_timed,
       viewOf(given->bus_id),
       facts});
}

void noteUse(
    void* const* tensors,
    size_t count,
    RecscopeUse use,
    bool are_earlier) {
  observers::memory::noteUse(
      {reinterpret_cast<c10::TensorImpl* const*>(tensors), count},
      static_cast<recording::Use>(use),
      are_earlier);
}

void followCuda(const uint64_t* capacities, size_t count) {
  observers::openFile();
  observers::memory::followCuda();
  for (size_t i = 0; i < count; ++i) {
    observers::memory::setCudaCapacity(
        static_cast<c10::DeviceIndex>(i), capacities[i]);
  }
}

observers::SharedScope* sharedOf(RecscopeSharedScope* scope) {
  return reinterpret_cast<observers::SharedScope*>(scope);
}

bool stepTotals(uint64_t first, RecscopeStepTotals* copy) {
  static_assert(sizeof(copy->phases) == sizeof(recording::PhaseTimes));
  const auto totals = observers::stepTotals(first);
  if (!totals) {
    return false;
  }
  *copy = {
      .steps = totals->steps,
      .device_steps = totals->device_steps,
      .probed_steps = totals->probed_steps,
      .device_idle_ns = totals->device_idle_ns,
      .longest_ns = totals->longest_ns,
      .rss_bytes = totals->rss_bytes};
  std::ranges::copy(totals->phases.ns, copy->phases);
  std::ranges::copy(totals->device_phases.ns, copy->device_phases);
  return true;
}

RecscopeHiddenFrame* handleOf(observers::Frame* frame) {
  return reinterpret_cast<RecscopeHiddenFrame*>(frame);
}

constexpr RecscopeInterface kInterface = {
    .version = kRecscopeInterfaceVersion,

    .may_be_tracing = &torch_private::mayBeTracing,
    .is_making_graph = &torch_private::isMakingGraph,
    .begin_scope = [](RecscopeText name,
                      RecscopeText args) { return begin(name, args, {}); },
    .begin_call = [](RecscopeText name,
                     RecscopeText of) { return begin(name, {}, of); },
    .end_scope = [](RecscopeScope* scope) { endRecord(scope); },
    .move_scope =
        [](const RecscopeScope* scope, RecscopeMove move) {
          moveRecord(scope, static_cast<Move>(move));
        },
    .offer_scope =
        [](RecscopeScope* scope) { ops::offerScope(ownerOf(scope)); },
    .exchange_slots = &ops::exchangeSlots,

    .set_task_hook = &setTaskHook,
    .set_unblock_hook = &setUnblockHook,

    .add_observer = &guarded<&addObserver>,
    .remove_observer =
        [](RecscopeObserver* observer) {
          reinterpret_cast<Observer*>(observer)->remove();
        },
    .free_observer =
        [](RecscopeObserver* observer) {
          delete reinterpret_cast<Observer*>(observer);
        },
    .copy_event = &copyEvent,
    .free_event = [](RecscopeEvent* event) { delete &eventOf(event); },
    .describe_event = &describeEvent,
    .offer_inputs = &guarded<&offerInputs>,

    .start_recording = &guarded<&startRecording>,
    .join_recording = &guarded<&join<&observers::joinRecording>>,
    .host_recording = &guarded<&join<&observers::hostRecording>>,
    .stop_recording = &guarded<&observers::stopRecorder>,
    .stop_before_exit = &guarded<&observers::stopBeforeExit>,
    .set_rank = &guarded<&observers::setRank>,
    .set_task = &guarded<&observers::setTask>,
    .set_role = &guarded<&setRole>,
    .count_loss = &guarded<&countLoss>,
    .check_gpu = &guarded<&observers::checkGpu>,
    .attach_gpu = &guarded<&observers::attachGpu>,
    .yield_gpu = &guarded<&observers::yieldGpuToProfiler>,
    .open_file = &guarded<&observers::openFile>,

    .follow_tasks =
        [](const RecscopeTaskHooks* hooks) { observers::task_hooks = hooks; },
    .retain_shared =
        [](RecscopeSharedScope* scope) {
          c10::raw::intrusive_ptr::incref(sharedOf(scope));
        },
    .release_shared =
        [](RecscopeSharedScope* scope) {
          observers::SharedScope::Ptr::reclaim(sharedOf(scope));
        },

    .begin_hidden_frame =
        [](RecscopeFrameKind kind, uint64_t origin) {
          using enum observers::FrameKind;
          constexpr std::array kRoles = {
              BackwardPass, Rerun, Communication, HandedWork};
          return handleOf(
              observers::beginHiddenFrame(
                  kRoles[static_cast<size_t>(kind)], origin));
        },
    .current_origin = &observers::currentOrigin,
    .end_hidden_frame =
        [](RecscopeHiddenFrame* frame) {
          observers::endHiddenFrame(reinterpret_cast<observers::Frame*>(frame));
        },

    .is_grad_enabled = &c10::GradMode::is_enabled,
    .begin_phase =
        [](RecscopePhase phase) {
          return observers::beginPhase(beginningOf(phase));
        },
    .begin_call_phase = &beginCallPhase,
    .end_phase = &observers::endPhase,
    .note_optimizer = &observers::noteOptimizer,
    .end_step = &observers::endStepByHand,
    .begin_training = &observers::beginTraining,
    .end_training = &observers::endTraining,
    .expect_optimizer = &observers::expectOptimizer,
    .note_thread = &observers::noteThread,
    .note =
        [](RecscopeText key, RecscopeText json) {
          observers::note(viewOf(key), viewOf(json));
        },
    .count_graph_edges =
        [](void* parameter) {
          return torch_private::numGraphEdgesTo(
              static_cast<c10::TensorImpl*>(parameter));
        },
    .note_birth = &observers::noteBirth,
    .add_early_sample = &addEarlySample,
    .step_totals = &stepTotals,
    .begin_collection = &observers::beginCollection,
    .end_collection = &observers::endCollection,
    .use_device = &guarded<&useDevice>,
    .begin_graph_capture = &observers::beginGraphCapture,
    .end_graph_capture = &observers::endGraphCapture,
    .set_sampler = &observers::setSampler,
    .pause_threads = &observers::pauseThreads,
    .resume_threads = &observers::resumeThreads,

    .set_close_ups =
        [](RecscopeCloseUps when) { observers::CloseUpSchedule::when = when; },
    .close_up = &observers::close_ups::serialHere,
    .begin_layer =
        [](RecscopeText name, RecscopeText module_class, uint64_t spent_ns) {
          return observers::close_ups::beginLayer(
              viewOf(name), viewOf(module_class), spent_ns);
        },
    .end_layer = &observers::close_ups::endLayer,

    .set_library_roots = &guarded<&setLibraryRoots>,
    .is_library =
        [](RecscopeText file) {
          return recording::ownershipOf(viewOf(file)).owner !=
              recording::Owner::User;
        },

    .set_locator =
        [](const RecscopeLocator* locator) {
          observers::the_locator = locator;
        },
    .note_use = &guarded<&noteUse>,
    .follow_cuda = &guarded<&followCuda>,
};

} // namespace
} // namespace recscope

const RecscopeInterface* recscopeInterface() {
  return &recscope::kInterface;
}

// Observes each collective as it is launched, with its process group. Only
// c10d's operators know the group, and observing all operators would slow the
// job. So those few operators get an extra kernel, which runs before the
// backend's.

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "classes/fork.h"
#include "classes/registration.h"
#include "observers/recorder/phases.h"
#include "recording/format/checksum.h"
#include "recording/format/names.h"

namespace recscope::observers {
namespace {

constexpr auto kKey = c10::DispatchKey::BackendSelect;
constexpr std::string_view kNamespace = "c10d::";
constexpr std::string_view kGroupArgument = "process_group";

// Process groups are identified by their address, so that this file needs no
// symbol that exists only in a torch built with torch.distributed.
struct Groups {
  std::mutex mutex;
  std::unordered_map<const void*, recording::Group> by_address;
};

// Leaked on purpose: a thread may launch a collective as the process exits.
Groups& groups = *new Groups;

const AtFork collectives_at_fork(
    {.before = [] { groups.mutex.lock(); },
     .in_parent = [] { groups.mutex.unlock(); },
     .in_child = [] { groups.mutex.unlock(); }});

const void* addressOf(const c10::IValue& group) {
  return group.toObjectRef().getSlot(0).toCapsule().get();
}

std::optional<recording::Group> find(const c10::IValue& group) {
  const void* address = addressOf(group);
  const std::scoped_lock lock(groups.mutex);
  const auto found = groups.by_address.find(address);
  return found != groups.by_address.end() ? std::optional(found->second)
                                          : std::nullopt;
}

void goOn(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    c10::Stack* stack) {
  op.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

// The kernel for a collective. A synchronous collective runs on the device's
// current stream, so the launch itself is marked as communication.
void launch(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    c10::Stack* stack) {
  const uint64_t token = beginPhase(communication());
  const auto end = c10::make_scope_exit(
      [&] { endPhase(token, /*has_thrown=*/std::uncaught_exceptions() != 0); });
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  const int index = schema.argumentIndexWithName(kGroupArgument).value_or(0);
  if (const auto group = find((*stack)[first + index])) {
    const auto name = std::string_view(schema.name()).substr(kNamespace.size());
    noteLaunch(*group, recording::isMessage(name) ? "" : name);
  }
  goOn(op, keys, stack);
}

void wait(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    c10::Stack* stack) {
  const uint64_t token = beginPhase(communication());
  Frame* frame = beginHiddenFrame(FrameKind::Communication);
  const auto end = c10::make_scope_exit([&] {
    endHiddenFrame(frame);
    endPhase(token, /*has_thrown=*/std::uncaught_exceptions() != 0);
  });
  goOn(op, keys, stack);
}

// Registers the kernels. They are never removed, since removing one would race
// with its callers.
bool addKernels() {
  const auto libraryOf = [](const char* name) {
    return new torch::Library(
        torch::Library::IMPL, name, kKey, __FILE__, __LINE__);
  };
  static auto* const collectives = libraryOf("c10d");
  static auto* const functional = libraryOf("_c10d_functional");
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const bool is_wait = name.name == "_c10d_functional::wait_tensor";
    const auto op = is_wait || name.name.starts_with(kNamespace)
        ? dispatcher.findSchema(name)
        : std::nullopt;
    if (!op || op->hasKernelForDispatchKey(kKey)) {
      continue;
    }
    using torch::CppFunction;
    const std::string text = c10::toString(name);
    if (is_wait) {
      functional->impl(
          text.c_str(), CppFunction::makeFromBoxedFunction<&wait>());
    } else if (op->schema().argumentIndexWithName(kGroupArgument)) {
      collectives->impl(
          text.c_str(), CppFunction::makeFromBoxedFunction<&launch>());
    }
  }
  return true;
}

// Registers a process group. Its id is a hash of its name, because the name is
// the same on all of its members.
void noteGroup(const c10::OperatorHandle& /*op*/, c10::Stack* stack) {
  [[maybe_unused]] static const bool has_kernels = addKernels();
  const auto given = torch::jit::pop(*stack, 3);
  const recording::Group group{
      .id = recording::Checksum().add(given[1].toStringView()).value(),
      .size = static_cast<uint64_t>(given[2].toInt())};
  {
    const void* address = addressOf(given[0]);
    const std::scoped_lock lock(groups.mutex);
    groups.by_address[address] = group;
  }
  joinGroup(group);
}

const AtLoad collectives_registration([] {
  define(
      "_note_group(Any group, str name, int size) -> ()",
      torch::CppFunction::makeFromBoxedFunction<&noteGroup>());
});

} // namespace

} // namespace recscope::observers

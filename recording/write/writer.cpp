#include "recording/write/writer.h"

#include <random>

#include "recording/format/clock.h"
#include "recording/format/names.h"
#include "recording/live/origin.h"
#include "recording/publish/run_files.h"
#include "recording/read/file_reader.h"
#include "recording/write/lane_inline.h"

namespace recscope::recording {
namespace {

Identity identityOf(const Plan& plan, const Place& place) {
  const Membership& task = place.task;
  Identity identity{
      .magic = kMagic,
      .version = kVersion,
      .num_kept = plan.keep_slowest ? kNumKept : 0,
      .run = plan.destination.run,
      .epoch_ns = epochNs(),
      .start_ns = monotonicNs(),
      .pid = static_cast<uint32_t>(getpid()),
      .rank = environmentNumber("RANK", task.world_size != 0 ? task.rank : -1),
      .world_size = static_cast<uint32_t>(
          environmentNumber("WORLD_SIZE", static_cast<int>(task.world_size))),
      .is_child = place.is_child ? 1U : 0U};
  gethostname(identity.host.data(), identity.host.size() - 1);
  return identity;
}

// A worker must not take the place of a rank, nor of another rank's worker.
bool isSamePlace(const Header& one, const Header& other) {
  return one.identity.rank == other.identity.rank && one.role == other.role &&
      one.attempt == other.attempt &&
      one.origin.ancestors[0] == other.origin.ancestors[0];
}

bool hasCrashed(const File& file) {
  const auto used =
      std::span(file.open_slots).first(file.header.num_open_slots);
  return file.memory_by_path.head.failures != 0 ||
      std::ranges::any_of(
             used, [](const auto& slot) { return slot.record.start_ns != 0; });
}

} // namespace

Plan Plan::create(
    const std::filesystem::path& directory,
    std::optional<std::string> keep_slowest,
    std::optional<std::string> step) {
  std::random_device entropy;
  return {
      .destination =
          {.directory = prepareDirectory(directory),
           .run = std::uniform_int_distribution<uint64_t>(1ULL << 60U)(entropy),
           .main_pid = static_cast<uint32_t>(getpid())},
      .keep_slowest = std::move(keep_slowest),
      .step = std::move(step)};
}

Writer::Writer(const Plan& plan, const Place& place)
    : store_(plan.destination, identityOf(plan, place)),
      paths_(store_),
      slowest_(store_, plan.keep_slowest),
      samples_(store_),
      memory_(store_, paths_),
      step_name_(plan.step),
      shared_lane_(*this, /*is_shared=*/true) {
  store_.setRole(
      place.role.value_or(place.is_child ? Role::Child : Role::Main));
  store_.setMembership(place.membership);
  Header& header = store_.file().header;
  header.origin = originOfThisProcess();
  header.attempt = header.origin.requeues +
      static_cast<uint32_t>(environmentNumber("TORCHELASTIC_RESTART_COUNT", 0));
  // Only a shared segment may take over a file. Other processes could not see
  // that a private one now holds it.
  if (place.is_child && store_.segment().id() >= 0 && replaceExitedChild()) {
    return;
  }
  // A child's name needs more than its process id, because ids are reused, and
  // other hosts have the same ones.
  const std::string name = !place.is_child
      ? "main"
      : "child-" + std::to_string(getpid()) + "-" +
          std::to_string(header.identity_checksum % 1'000'000'000);
  store_.segment().reveal(
      prefixOf(plan.destination.run) + name + std::string(kSuffix));
}

bool Writer::replaceExitedChild() {
  const Header& own = store_.file().header;
  size_t crashed = 0;
  size_t waiting = 0;
  for (const Segment::Ptr& other : Segment::list(own.identity.run)) {
    const File& file = other->file();
    if (file.header.identity.is_child == 0 || !other->hasEnded()) {
      continue;
    }
    const bool is_free = deservesOwnFile(*other)
        ? ++waiting > kMaxWaitingFiles
        : isSamePlace(file.header, own) &&
            (!hasCrashed(file) || ++crashed > kMaxCrashedFiles);
    if (is_free && replace(*other)) {
      return true;
    }
  }
  return false;
}

bool Writer::replace(Segment& exited) {
  const std::unique_lock lock(exited, std::try_to_lock);
  if (!lock || exited.head().is_removed != 0) {
    return false;
  }
  try {
    const Source source(exited);
    const Contents contents = readContents(source);
    inherit(contents, readEvents(source, contents), readSteps(source));
  } catch (const FormatError&) {
    return false; // The damaged segment stays, for a reader to report.
  }
  store_.segment().reveal(exited.fileName(), exited.head().generation + 1);
  exited.remove();
  return true;
}

void Writer::inherit(
    const Contents& contents,
    Events events,
    const StepContents& steps) {
  store_.noteStart(contents.first_ns);
  Lane lane(*this);
  std::vector<PathId> ids = {kRootPath};
  for (const Path& path : std::span(contents.paths).subspan(1)) {
    ids.push_back(paths_.intern(ids[path.parent], path.name, path.kind));
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    const Totals& totals = contents.paths[i].totals;
    lane.addTotals(ids[i], totals);
    if (totals.module_class.is_disputed) {
      paths_.noteMixedClasses(ids[i]);
    } else if (!totals.module_class.text.empty()) {
      paths_.noteModuleClass(ids[i], totals.module_class.text);
    }
  }
  samples_.inherit(steps, ids);
  memory_.inherit(contents.path_memory, ids);
  store_.count(
      Loss::StepsDropped,
      steps.recent.empty() ? 0 : steps.recent.back().number);
  const auto renumber = [&](Event& event) {
    const std::string& name = contents.paths[event.path].name;
    event.path = ids[event.path];
    if (event.name.empty() && paths_.nameOf(event.path) != name) {
      event.name = name;
    }
  };

  // Oldest first, which is the order in which they will be overwritten.
  std::ranges::sort(events.finished, {}, &Event::end_ns);
  for (Event& event : events.finished) {
    renumber(event);
    const auto [record, text] = encode(event);
    lane.append(record, record.end_ns, text, event.pid);
  }
  lane.trim();
  for (auto& kept : events.kept) {
    std::ranges::for_each(kept, renumber);
    slowest_.offer(kept);
  }
  for (size_t i = 0; i < kLossNames.size(); ++i) {
    store_.count(static_cast<Loss>(i), contents.header.losses[i]);
  }
  store_.count(Loss::OpenScopesAbandoned, events.open.size());
}

} // namespace recscope::recording

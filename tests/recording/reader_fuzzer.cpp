// A libFuzzer target for all that reads a recording. See tools/fuzz.
//
// An image is over 40 MiB, of which little is in use. So an input is a list of
// edits to a valid one: two bytes choose a word in or near what is in use, one
// says how to change it, and the next are the new value. The image is then
// written to a file, whose own bytes some inputs go on to edit.

#include "tests/recording/reader_fuzzer.h"

#include <fcntl.h>

#include <map>

#include "recording/analysis/collective_times.h"
#include "recording/analysis/paces.h"
#include "recording/analysis/samples.h"
#include "recording/export/chrome_trace.h"
#include "recording/format/checksum.h"
#include "recording/publish/extent_writer.h"
#include "recording/read/file_reader.h"
#include "recording/write/close_ups.h"
#include "recording/write/collectives.h"
#include "recording/write/history.h"
#include "recording/write/lane_inline.h"
#include "recording/write/writer.h"

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

// A usual step and a slow one, each with a sample.
void writeSteps(Writer& writer, PathId path, uint64_t now) {
  const auto stack = std::to_array<SampledFrame>(
      {{"train.py", "main", 1},
       {"/torch/utils/data/_utils/fetch.py", "fetch", 2},
       {"data.py", "load", 3}});
  const FrameId frame = writer.samples().intern(stack, /*is_start_up=*/false);
  HistoryWriter history(writer.store());
  for (const Phase phase : {Phase::Other, Phase::Data}) {
    const uint64_t ns = phase == Phase::Data ? 90 : 10;
    Step step{
        .start_ns = now,
        .args = "args",
        .scopes = {{path, 0, ns}},
        .lines = {{frame, static_cast<uint32_t>(phase), ns, 1}}};
    step.figures.phases[phase] = step.figures.device_phases[phase] = ns;
    step.figures[Series::DeviceSteps] = 1;
    history.addRecent(step);
    history.addToWindows(step);
    writer.samples().add(
        SampleKey{frame, path, phase, Stage::Steps}, Activity::Python, ns);
  }
  writeCloseUp(
      writer.store(),
      {.lines = {{.file = {0, 1}}},
       .layers = {{.line = 1}, {.parent = 1, .name = {0, 1}}},
       .operators = {{.layer = 2}, {.parent = 1, .arguments = {1, 2}}},
       .text = {'a', '[', ']'}});
  writer.store().file().pulse = {
      .heartbeat_ns = now, .progress_ns = now, .stuck_frame = frame};
}

void writeMemory(MemoryWriter& memory, PathId path, uint64_t now) {
  memory.start(now);
  const uint8_t device = memory.addDevice("cpu").value_or(0);
  const Maker maker{.ns = now, .step = 3, .path = path, .frame = 1};
  memory.allocate(device, 100, maker);
  memory.noteFailure(device, 1000, maker);
}

// Returns how many results the passes have.
size_t analyze(const StepContents& steps) {
  std::vector<Weight> weights;
  for (size_t window = 0; window < steps.windows.size(); ++window) {
    weights.push_back({window, 0, 1});
    weights.push_back({window, 1, -1});
  }
  const Breakdown sum = breakDown(steps, weights);
  return sum.scopes.size() + sum.lines.size() + loading(steps).size() +
      sampledLines(steps).size() +
      spots(steps, Stage::Steps, Operators::OfLibraries).size() +
      spots(steps, Stage::Steps, Operators::All).size();
}

// One of everything that an image can hold, but only its words that are near
// one which is in use, by their index.
std::map<size_t, uint64_t> makeRank(const fs::path& directory, int32_t rank) {
  const Plan plan = Plan::create(directory, "step");
  Writer writer(
      plan,
      {.role = Role::Rank, .membership = {.rank = rank, .world_size = 2}});
  Lane lane(writer);
  uint64_t now = writer.store().file().header.identity.start_ns;
  const auto open = [&](PathId parent, std::string_view name) {
    Opened scope;
    const std::string_view args = "args";
    lane.prepare(scope, parent, name, PathKind::Scope, &args);
    scope.record.tid = static_cast<uint32_t>(getpid());
    lane.open(scope, now += 10);
    return scope;
  };
  for (int i = 0; i < 2; ++i) {
    Opened step = open(kRootPath, "step");
    for (const char* name : {"layer", "ProfilerStep#1", "gloo:all_reduce"}) {
      Opened scope = open(step.record.path, name);
      const Link link{.ns = now + 1, .tid = scope.record.tid, .correlation = 1};
      lane.close(scope, now += (name[0] == 'g') == (rank == 0) ? 900 : 9, 5);
      const Record work{
          .start_ns = now,
          .end_ns = now + 5,
          .path = scope.record.path,
          .args_bytes = sizeof(Link),
          .type = RecordType::Backward};
      lane.addBackward(work, link, /*is_rerun=*/true);
      Record kernel = work;
      kernel.type = RecordType::Kernel;
      lane.addKernel(scope.record.path, "gemm", PathKind::Kernel, kernel, link);
    }
    lane.noteClass(step, "Model");
    lane.close(step, now += 10, 5);
    writer.slowest().offer(step.record);
  }
  const PathId path = open(kRootPath, "open").record.path;
  writeSteps(writer, path, now);
  writeMemory(writer.memory(), path, now);
  CollectiveWriter collectives(writer.store());
  for (uint64_t i = 0; i < 10; ++i) {
    collectives.launch({.id = 1, .size = 2}, "allreduce_", now += 10, i * rank);
  }
  collectives.endWait(now, 10);

  constexpr size_t kLine = 8;
  const std::span words(
      reinterpret_cast<const uint64_t*>(&writer.store().file()),
      fileBytes(kNumKept) / sizeof(uint64_t));
  std::map<size_t, uint64_t> used;
  for (size_t i = 0; i + kLine <= words.size(); i += kLine) {
    if (i < offsetof(Header, sections) / sizeof(uint64_t) ||
        std::ranges::any_of(words.subspan(i, kLine), std::identity())) {
      for (size_t j = i; j < i + kLine; ++j) {
        used[j] = words[j];
      }
    }
  }
  return used;
}

class Subject {
 public:
  Subject()
      : directory_(
            fs::temp_directory_path() /
            ("recscope-fuzz-" + std::to_string(getpid()))) {
    for (const int32_t rank : {0, 1}) {
      for (const size_t word : std::exchange(targets_, {})) {
        words()[word] = 0;
      }
      originals_.clear();
      for (const auto& [word, value] : makeRank(directory_, rank)) {
        targets_.push_back(word);
        originals_.push_back(words()[word] = value);
      }
      path_ = directory_ / (std::to_string(rank) + std::string(kSuffix));
      file_ = openFile(path_, O_RDWR | O_CREAT);
      store();
    }
  }
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;
  ~Subject() {
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }

  void edit(std::span<const uint8_t> input) {
    for (size_t i = 0; i < targets_.size(); ++i) {
      words()[targets_[i]] = originals_[i];
    }
    const bool mends_checksums = input.empty() || input[0] % 8 != 0;
    const auto file_edit = input.size() >= 4 && input[0] % 16 == 0
        ? input.last(3)
        : input.first(0);
    while (input.size() >= 4) {
      const size_t word =
          targets_[(input[0] | (input[1] << 8U)) % targets_.size()];
      const size_t offset = input[2] % 8;
      const size_t length = std::min(
          {size_t{1} + (input[2] / 8 % 8), 8 - offset, input.size() - 3});
      std::memcpy(
          reinterpret_cast<char*>(&words()[word]) + offset, &input[3], length);
      input = input.subspan(3 + length);
    }
    if (mends_checksums) {
      mendChecksums();
    }
    const size_t size = store();
    if (!file_edit.empty()) {
      // Counted from the end, where the table is, and on into the preamble.
      const size_t back = (file_edit[0] | (file_edit[1] << 8U)) % 2048;
      const auto at = (size + sizeof(Preamble) - back) % size;
      std::ignore =
          pwrite(file_.get(), &file_edit[2], 1, static_cast<off_t>(at));
    }
  }

  size_t numWords() const {
    return targets_.size();
  }

  const fs::path& directory() const {
    return directory_;
  }

 private:
  static constexpr size_t kBytes = fileBytes(kNumKept);

  uint64_t* words() {
    return reinterpret_cast<uint64_t*>(image_.get());
  }

  // Returns the size of the file.
  size_t store() {
    std::ignore = ftruncate(file_.get(), 0);
    ExtentWriter out(file_, path_, {});
    size_t end = 0;
    for (const size_t word : targets_) {
      if (const size_t at = word * sizeof(uint64_t); at >= end) {
        end = std::min(at + kMaxExtentBytes, kBytes);
        out.put(at, {reinterpret_cast<char*>(image_.get()) + at, end - at});
      }
    }
    return out.commit(kBytes, /*is_last=*/true).storedEnd();
  }

  // Or they would stop nearly every edit of the header and the paths.
  void mendChecksums() {
    File& file = *image_;
    file.header.identity_checksum = checksumOf(file.header.identity);
    file.header.sections_checksum = checksumOf(file.header.sections);
    for (PathEntry& entry : std::span(file.paths).first(12)) {
      if (size_t{entry.name_offset} + entry.name_bytes <= kTextBytes) {
        entry.checksum = checksumOf(
            entry, {file.text.data() + entry.name_offset, entry.name_bytes});
      }
    }
  }

  fs::path directory_;
  fs::path path_; // Of the rank that is edited.
  Descriptor file_;
  Mapping<File> image_{
      static_cast<File*>(mmap(
          nullptr,
          kBytes,
          PROT_READ | PROT_WRITE,
          MAP_PRIVATE | MAP_ANONYMOUS,
          -1,
          0)),
      {kBytes}};
  std::vector<size_t> targets_;
  std::vector<uint64_t> originals_;
};

} // namespace

Outcome readEdited(std::span<const uint8_t> edits) {
  static Subject subject;
  subject.edit(edits);
  const Run run(subject.directory());
  const auto ignore = [](const std::string& /*problem*/) {};
  Outcome outcome{.files = run.processes().size(), .words = subject.numWords()};
  for (const Tree::Row& row : run.tree().stats()) {
    outcome.bytes += run.tree().pathOf(row.node).size();
  }
  outcome.bytes += run.losses().size() + collectiveTimes(run).size();
  for (const bool is_slowest_only : {false, true}) {
    writeChromeTrace(
        run,
        {.is_slowest_only = is_slowest_only},
        [&](std::string_view piece) { outcome.bytes += piece.size(); },
        ignore);
  }
  const RankComparison paces(run, ignore);
  outcome.compared_ranks = paces.ranks.size();
  if (paces.ranks.size() == 2) {
    outcome.results += paces.saving({0}).size() +
        paces.excessByPhase(0, 1).size() + paces.heat(1).size();
  }
  for (const Process& process : run.processes()) {
    outcome.results += process.fetch(&readStacks, ignore).frames.size();
    outcome.bytes += process.latest(ignore).has_value() ? 1 : 0;
    const StepContents steps = process.steps(ignore);
    outcome.steps += steps.recent.size();
    outcome.results += analyze(steps);
    for (const Holder& holder : steps.memory.holders) {
      outcome.results += steps.memory.devices.at(holder.key.device).name.size();
    }
  }
  return outcome;
}

} // namespace recscope::recording

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  recscope::recording::readEdited({data, size});
  return 0;
}

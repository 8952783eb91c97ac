#include "recording/write/samples.h"

#include "recording/format/names.h"
#include "recording/write/owners.h"

namespace recscope::recording {

SampleWriter::SampleWriter(Store& store)
    : store_(store), samples_(store.file().samples) {}

// Finds or adds `text`. It may fill the table up to 1 / `share` of its size.
std::optional<uint32_t> SampleWriter::offsetOf(
    std::string_view text,
    uint32_t share) {
  if (const auto known = offsets_.find(text); known != offsets_.end()) {
    return known->second;
  }
  const uint32_t offset = samples_.counts.text_bytes;
  if (offset + text.size() >= kStackTextBytes / share) {
    return std::nullopt;
  }
  text.copy(&samples_.text[offset], text.size());
  publish(samples_.counts.text_bytes, offset + text.size());
  offsets_.emplace(
      std::string_view(&samples_.text[offset], text.size()), offset);
  return offset;
}

std::optional<FrameId>
SampleWriter::child(FrameId parent, const SampledFrame& frame, uint32_t share) {
  const uint64_t hash = Checksum()
                            .add(frame.file)
                            .add(frame.function)
                            .mix(frame.line)
                            .mix(parent)
                            .value();
  if (const auto known = frames_.find(hash); known != frames_.end()) {
    return known->second;
  }
  const auto id = static_cast<FrameId>(user_frames_.size());
  if (id >= kMaxStackFrames / share) {
    return std::nullopt;
  }
  const auto file = cutAtCharacter(frame.file, kMaxNameBytes);
  const auto function = cutAtCharacter(frame.function, kMaxNameBytes);
  const auto file_offset = offsetOf(file, share);
  const auto function_offset = offsetOf(function, share);
  if (!file_offset || !function_offset) {
    return std::nullopt;
  }
  const auto [owner, root_bytes] = ownershipOf(frame.file);
  samples_.frames[id] = {
      .parent = parent,
      .line = frame.line,
      .file_offset = *file_offset,
      .function_offset = *function_offset,
      .file_bytes = static_cast<uint16_t>(file.size()),
      .function_bytes = static_cast<uint16_t>(function.size()),
      .owner = owner,
      .root_bytes = static_cast<uint16_t>(std::min(root_bytes, file.size()))};
  publish(samples_.counts.num_frames, id + 1);
  user_frames_.push_back(owner == Owner::User ? id : user_frames_[parent]);
  frames_.emplace(hash, id);
  return id;
}

FrameId SampleWriter::intern(
    std::span<const SampledFrame> stack,
    bool is_start_up) {
  FrameId innermost = 0;
  for (const SampledFrame& frame : stack) {
    const auto next = child(innermost, frame, is_start_up ? 2 : 1);
    if (!next) {
      store_.count(Loss::SamplesCut);
      break;
    }
    innermost = *next;
  }
  return innermost;
}

SampleCell* SampleWriter::cellOf(SampleKey key) {
  const auto word = std::bit_cast<uint64_t>(key);
  if (const auto known = cells_.find(word); known != cells_.end()) {
    return known->second;
  }
  if (cells_.size() == kMaxSampleCells) {
    return nullptr;
  }
  SampleCell* cell = &samples_.cells[cells_.size()];
  cell->key = key;
  cells_.emplace(word, cell);
  publish(samples_.counts.num_cells, cells_.size());
  return cell;
}

bool SampleWriter::add(SampleKey key, Activity activity, uint64_t ns) {
  SampleCell* cell = cellOf(key);
  if (cell == nullptr) {
    store_.count(Loss::SamplesCut);
    return false;
  }
  cell->ns[static_cast<size_t>(activity)] += ns;
  return true;
}

void SampleWriter::move(
    SampleKey from,
    SampleKey to,
    Activity activity,
    uint64_t ns) {
  if (SampleCell* source = cellOf(from);
      source != nullptr && add(to, activity, ns)) {
    source->ns[static_cast<size_t>(activity)] -= ns;
  }
}

void SampleWriter::inherit(
    const StepContents& contents,
    std::span<const PathId> paths) {
  std::vector<FrameId> ids = {0};
  for (const Frame& frame : std::span(contents.frames).subspan(1)) {
    const FrameId parent = ids[frame.parent];
    ids.push_back(
        child(parent, {frame.file, frame.function, frame.line}, /*share=*/1)
            .value_or(parent));
  }
  for (SampleCell cell : contents.samples) {
    cell.key.frame = ids[cell.key.frame];
    cell.key.path =
        cell.key.path < paths.size() ? paths[cell.key.path] : kRootPath;
    for (size_t i = 0; i < cell.ns.size(); ++i) {
      add(cell.key, static_cast<Activity>(i), cell.ns[i]);
    }
  }
}

} // namespace recscope::recording

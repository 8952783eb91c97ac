#include "recording/read/listing.h"

#include <algorithm>
#include <map>

namespace recscope::recording {
namespace {

namespace fs = std::filesystem;

struct Listing {
  std::vector<fs::path> files;
  std::vector<fs::path> directories;
};

// Skips the entries that vanish meanwhile, and broken links.
Listing list(const fs::path& directory, std::error_code& error) {
  Listing listing;
  for (fs::directory_iterator entry(directory, error), end;
       !error && entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    // Copying from macOS leaves a hidden "._" twin beside each file.
    if (path.filename().native().starts_with('.')) {
      continue;
    }
    if (std::error_code ignored; entry->is_directory(ignored)) {
      listing.directories.push_back(path);
    } else if (path.extension() == kSuffix && entry->is_regular_file(ignored)) {
      listing.files.push_back(path);
    }
  }
  return listing;
}

fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path full =
      fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  return full.has_filename() ? full : full.parent_path();
}

} // namespace

// A directory that has no recording of its own stands for its subdirectories,
// so that the directories of several hosts can be copied into one and read
// together.
std::vector<fs::path> filesIn(const fs::path& path, std::error_code* error) {
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) {
    return {path};
  }
  auto [files, directories] = list(path, error != nullptr ? *error : ignored);
  if (files.empty()) {
    for (const fs::path& inner : directories) {
      std::ranges::move(list(inner, ignored).files, std::back_inserter(files));
    }
  }
  std::ranges::sort(files);
  return files;
}

std::vector<Segment::Ptr> segmentsIn(const fs::path& path) {
  const fs::path wanted = resolved(path);
  std::vector<Segment::Ptr> inside;
  std::vector<Segment::Ptr> below;
  for (Segment::Ptr& segment : Segment::list()) {
    const fs::path directory = segment->destination().directory;
    if (!segment->isOfThisSite()) {
      continue;
    }
    if (directory == wanted || directory / segment->fileName() == wanted) {
      inside.push_back(std::move(segment));
    } else if (directory.parent_path() == wanted) {
      below.push_back(std::move(segment));
    }
  }
  std::error_code ignored;
  return inside.empty() && !below.empty() && list(path, ignored).files.empty()
      ? below
      : inside;
}

std::vector<Entry> entriesIn(const fs::path& path) {
  // The segments are listed first. One is removed only once its file is
  // complete, so in this order no process is missed.
  const auto segments = segmentsIn(path);
  std::error_code error;
  const auto files = filesIn(path, &error);
  if (error && segments.empty()) {
    throwFileError("cannot read a recording", path, error.value());
  }
  std::multimap<fs::path, Entry> by_name;
  for (const fs::path& file : files) {
    by_name.emplace(file.filename(), Entry{file});
  }
  for (const Segment::Ptr& segment : segments) {
    const fs::path name = segment->fileName();
    if (const auto found = by_name.find(name); found != by_name.end()) {
      found->second.segment = segment;
    } else {
      by_name.emplace(
          name, Entry{segment->destination().directory / name, segment});
    }
  }
  std::vector<Entry> entries;
  for (auto& [name, entry] : by_name) {
    entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, {}, &Entry::file);
  return entries;
}

} // namespace recscope::recording

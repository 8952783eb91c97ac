#include "recording/read/source.h"

#include <array>

namespace recscope::recording {
namespace {

[[noreturn]] void throwUnreadable() {
  throw FormatError(
      "cannot be read: " + std::generic_category().message(errno));
}

} // namespace

Descriptor openToRead(const std::filesystem::path& path) {
  Descriptor file = openFile(path, O_RDONLY);
  if (!file) {
    throwUnreadable();
  }
  return file;
}

HeldFile::HeldFile(std::filesystem::path path, const Descriptor& file)
    : path_(std::move(path)),
      file_id_(file.fileId()),
      mapping_(mapShared<const char>(file, file.status().st_size)) {}

Source::Source(const Descriptor& file)
    : size_(file.status().st_size), fd_(file.get()) {}

Source::Source(const HeldFile& file) : mapping_(file.mapping_.get()) {
  if (mapping_ == nullptr) {
    reopened_ = openToRead(file.path_);
    if (reopened_.fileId() != file.file_id_) {
      throw FormatError("has been replaced");
    }
    size_ = reopened_.status().st_size;
    fd_ = reopened_.get();
    return;
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throwUnreadable();
  }
  pipe_out_ = Descriptor(ends[0]);
  pipe_in_ = Descriptor(ends[1]);
  size_ = file.mapping_.get_deleter().bytes;
}

Source::~Source() {
  if (mapping_ != nullptr) { // Or the pages would count as this process's.
    madvise(const_cast<char*>(mapping_), size_, MADV_DONTNEED);
  }
}

ssize_t Source::readFromMapping(size_t offset, std::span<char> out) const {
  const ssize_t written = write(pipe_in_.get(), mapping_ + offset, out.size());
  if (written < 0) {
    return errno == EFAULT ? 0 : written;
  }
  return ::read(pipe_out_.get(), out.data(), written);
}

void Source::read(size_t offset, std::span<char> out) const {
  if (offset > size_ || out.size() > size_ - offset) {
    throw FormatError("is truncated");
  }
  while (!out.empty()) {
    const ssize_t got = mapping_ != nullptr
        ? readFromMapping(offset, out)
        : pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (got < 0) {
      throwUnreadable();
    }
    if (got == 0) {
      throw FormatError("is truncated");
    }
    offset += got;
    out = out.subspan(got);
  }
}

} // namespace recscope::recording

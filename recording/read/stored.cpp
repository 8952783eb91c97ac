#include "recording/read/stored.h"

#include <array>

namespace recscope::recording {
namespace {

[[noreturn]] void throwUnreadable() {
  throw FormatError(
      "cannot be read: " + std::generic_category().message(errno));
}

} // namespace

// Without O_NONBLOCK, opening a named pipe would wait for its other end.
Descriptor openToRead(const std::filesystem::path& path) {
  Descriptor file = openFile(path, O_RDONLY | O_NONBLOCK);
  if (!file) {
    throwUnreadable();
  }
  return file;
}

HeldFile::HeldFile(std::filesystem::path path, const Descriptor& file)
    : path_(std::move(path)),
      file_id_(file.fileId()),
      mapping_(mapToRead(file)) {}

// Opens the file again if it is still there, since it may have outgrown the
// mapping. Otherwise it reads from the mapping.
StoredBytes::StoredBytes(const HeldFile& file)
    : reopened_(openFile(file.path_, O_RDONLY | O_NONBLOCK)) {
  if (reopened_ && reopened_.fileId() == file.file_id_) {
    fd_ = reopened_.get();
    return;
  }
  if (!file.mapping_) {
    throw FormatError("has been removed or replaced");
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throwUnreadable();
  }
  pipe_out_ = Descriptor(ends[0]);
  pipe_in_ = Descriptor(ends[1]);
  mapping_ = {file.mapping_.get(), file.mapping_.get_deleter().bytes};
}

StoredBytes::~StoredBytes() {
  // The pages that were read would otherwise count in this process's memory.
  if (!mapping_.empty()) {
    madvise(const_cast<char*>(mapping_.data()), mapping_.size(), MADV_DONTNEED);
  }
}

size_t StoredBytes::size() const {
  struct stat status{};
  return fd_ < 0 || fstat(fd_, &status) != 0 ? mapping_.size() : status.st_size;
}

ssize_t StoredBytes::readFromMapping(uint64_t offset, std::span<char> out)
    const {
  if (offset > mapping_.size() || out.size() > mapping_.size() - offset) {
    return 0;
  }
  const ssize_t written = write(pipe_in_.get(), &mapping_[offset], out.size());
  if (written < 0) {
    return errno == EFAULT ? 0 : written;
  }
  return ::read(pipe_out_.get(), out.data(), written);
}

bool StoredBytes::read(uint64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t got = fd_ < 0
        ? readFromMapping(offset, out)
        : pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (got < 0) {
      throwUnreadable();
    }
    if (got == 0) {
      return false;
    }
    offset += got;
    out = out.subspan(got);
  }
  return true;
}

} // namespace recscope::recording

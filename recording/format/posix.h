// Thin wrappers of the system's calls.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

namespace recscope::recording {

[[noreturn]] inline void throwFileError(
    const char* what,
    const std::filesystem::path& path,
    int error = errno) {
  throw std::filesystem::filesystem_error(
      what, path, std::error_code(error, std::generic_category()));
}

class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) {
      close(fd_);
    }
  }

  explicit operator bool() const {
    return fd_ >= 0;
  }

  int get() const {
    return fd_;
  }

  /// The result is all zero if the descriptor is not open.
  struct stat status() const {
    struct stat status{};
    fstat(fd_, &status);
    return status;
  }

  /// Identifies the file, whatever its name.
  std::pair<dev_t, ino_t> fileId() const {
    const auto known = status();
    return {known.st_dev, known.st_ino};
  }

 private:
  int fd_;
};

/// On failure, returns a closed descriptor and leaves errno set. The result
/// never takes the number of a standard stream that the job has closed, because
/// the job's messages would then land in the file.
inline Descriptor openFile(const std::filesystem::path& path, int flags) {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (file && file.get() <= STDERR_FILENO) {
    return Descriptor(fcntl(file.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  return file;
}

/// glibc has gettid only from 2.30 on.
inline uint32_t threadId() {
  return static_cast<uint32_t>(syscall(SYS_gettid));
}

struct Unmap {
  size_t bytes = 0;

  void operator()(const void* address) const {
    munmap(const_cast<void*>(address), bytes);
  }
};

template <typename T>
using Mapping = std::unique_ptr<T, Unmap>;

/// Maps the whole file. Returns null on failure.
inline Mapping<const char> mapToRead(const Descriptor& file) {
  const size_t bytes = file.status().st_size;
  void* address = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.get(), 0);
  return {
      address == MAP_FAILED ? nullptr : static_cast<char*>(address), {bytes}};
}

} // namespace recscope::recording

// Reads memory of this process that another thread may change or free at any
// moment. The kernel does the copying, so a bad address is only a failure.
#pragma once

#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

namespace recscope::python {

/// Not thread-safe.
class UnsafeMemory {
 public:
  /// Whether the system has refused process_vm_readv altogether, as a seccomp
  /// filter may.
  bool isRefused() const {
    return is_refused_;
  }

  /// Call it before any read, if the process may have forked since the last.
  void attach() {
    pid_ = getpid();
    is_refused_ = false;
  }

  /// Copies the pieces back to back into `to`, in one call.
  bool gather(std::span<const iovec> pieces, void* to, size_t bytes) {
    const iovec local{to, bytes};
    const ssize_t got =
        process_vm_readv(pid_, &local, 1, pieces.data(), pieces.size(), 0);
    is_refused_ =
        is_refused_ || (got < 0 && errno != EFAULT && errno != ENOMEM);
    return std::cmp_equal(got, bytes);
  }

  bool read(const void* from, void* to, size_t bytes) {
    const iovec piece{const_cast<void*>(from), bytes};
    return gather({&piece, 1}, to, bytes);
  }

  /// Like `read`, but through a small cache of whole pages, which `forget`
  /// clears. So frames on one page are read at the same moment, with one system
  /// call.
  bool readFromPages(const void* from, void* to, size_t bytes) {
    auto address = reinterpret_cast<uintptr_t>(from);
    for (auto* out = static_cast<char*>(to); bytes != 0;) {
      const Page* page = pageAt(address & ~(kPageBytes - 1));
      if (page == nullptr) {
        return false;
      }
      const size_t offset = address - page->address;
      const size_t part = std::min(bytes, kPageBytes - offset);
      std::memcpy(out, &page->bytes[offset], part);
      out += part;
      address += part;
      bytes -= part;
    }
    return true;
  }

  void forget() {
    num_read_ = 0;
  }

 private:
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kMaxPages = 8;

  struct Page {
    uintptr_t address;
    std::array<char, kPageBytes> bytes;
  };

  const Page* pageAt(uintptr_t address) {
    for (const Page& page :
         std::span(pages_).first(std::min(num_read_, kMaxPages))) {
      if (page.address == address) {
        return &page;
      }
    }
    Page& page = pages_[num_read_++ % kMaxPages];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it
    if (!read(reinterpret_cast<void*>(address), &page.bytes, kPageBytes)) {
      forget();
      return nullptr;
    }
    page.address = address;
    return &page;
  }

  pid_t pid_ = getpid();
  bool is_refused_ = false;
  size_t num_read_ = 0;
  std::vector<Page> pages_{kMaxPages};
};

} // namespace recscope::python

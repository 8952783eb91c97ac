#include "classes/shared_label.h"

#include <torch/custom_class.h>

#include <algorithm>
#include <ranges>
#include <thread>

#include "classes/fork.h"
#include "classes/scope_handle.h"

namespace recscope {
namespace {

class SharedLabel final : public torch::CustomClassHolder {
 public:
  void enter(std::string name, std::optional<std::string> args) {
    auto scope = ScopeHandle::open(std::move(name), std::move(args));
    const std::scoped_lock lock(forkSafeLock(this));
    entries_.push_back({std::move(scope), std::this_thread::get_id()});
  }

  void exit() {
    // Dropping the handle ends its scope, unless a future shares it. That runs
    // observers, so it happens outside the lock.
    c10::intrusive_ptr<ScopeHandle> dropped;
    const std::scoped_lock lock(forkSafeLock(this));
    if (!entries_.empty()) {
      const auto entry = ofCaller();
      dropped = std::move(entry->scope);
      entries_.erase(entry);
    }
  }

  c10::intrusive_ptr<ScopeHandle> current() {
    std::unique_lock lock(forkSafeLock(this));
    if (!entries_.empty()) {
      return ofCaller()->scope;
    }
    lock.unlock(); // Making the error's backtrace takes other locks.
    TORCH_CHECK(false, "record_function: no scope is open");
  }

 private:
  struct Entry {
    c10::intrusive_ptr<ScopeHandle> scope;
    std::thread::id thread;
  };

  // Returns this thread's latest entry, or else the latest of any thread, since
  // a script that waits for a future may resume on another thread.
  std::vector<Entry>::iterator ofCaller() {
    const auto found = std::ranges::find(
        std::views::reverse(entries_),
        std::this_thread::get_id(),
        &Entry::thread);
    return std::prev(found == entries_.rend() ? entries_.end() : found.base());
  }

  std::vector<Entry> entries_; // forkSafeLock(this) guards this.
};

} // namespace

void defineSharedLabel() {
  torch::class_<SharedLabel>("recscope", "_Label")
      .def(torch::init<>())
      .def("enter", &SharedLabel::enter)
      .def("exit", &SharedLabel::exit)
      .def("current", &SharedLabel::current)
      .def_pickle(
          // Open scopes are not saved, which leaves only a format version.
          [](const c10::intrusive_ptr<SharedLabel>& /*self*/) {
            return int64_t{1};
          },
          [](int64_t /*version*/) {
            return c10::make_intrusive<SharedLabel>();
          });
}

} // namespace recscope

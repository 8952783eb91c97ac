#include "python/csrc/sampler.h"

#include "python/csrc/frames.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <optional>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "python/csrc/unsafe_memory.h"
#include "recording/format/checksum.h"

namespace recscope::python {
namespace {

// Of a deeper stack, only this many of the innermost frames are read.
constexpr size_t kMaxFrames = 256;
constexpr size_t kMaxThreads = 16384;
constexpr Py_ssize_t kMaxNameCharacters = 4096;
constexpr Py_ssize_t kMaxTableBytes = 16 << 20;
constexpr int kMaxTries = 8;
// A new code object may reuse all the addresses of one that was freed, so the
// caches are cleared after this many stacks.
constexpr uint64_t kStacksPerCache = 256;

// Null while sampling is off.
std::atomic<PyInterpreterState*> interpreter{nullptr};

// What never changes in a code object.
struct Code {
  using Signature = std::array<uintptr_t, 5>;

  static Signature signatureOf(const PyCodeObject& code) {
    return {
        reinterpret_cast<uintptr_t>(code.co_filename),
        reinterpret_cast<uintptr_t>(code.co_name),
        reinterpret_cast<uintptr_t>(code.co_linetable),
        static_cast<uintptr_t>(code.co_firstlineno),
#if PY_VERSION_HEX >= 0x030C0000
        code.co_version
#endif
    };
  }

  Signature signature;
  std::string file;
  std::string function;
  std::vector<uint8_t> lines;
};

const PyTypeObject* typeOf(const void* copy) {
  return static_cast<const PyObject*>(copy)->ob_type;
}

bool holdsTheGil(
    [[maybe_unused]] const PyThreadState* address,
    [[maybe_unused]] const PyThreadState& copy) {
#if PY_VERSION_HEX >= 0x030C0000
  return copy._status.active != 0;
#else
  return _PyThreadState_UncheckedGet() ==
      address; // It is not thread-local yet.
#endif
}

class StackReader {
 public:
  RecscopeSampled read(uint64_t thread, RecscopeStack& stack) {
    if (++stacks_ % kStacksPerCache == 0) {
      codes_.clear();
      states_.clear();
      seams_.clear();
    }
    auto result = RecscopeSampled::Torn;
    for (int i = 0; i < kMaxTries && result == RecscopeSampled::Torn; ++i) {
      result = readOnce(thread, stack);
    }
    return memory_.isRefused() ? RecscopeSampled::Off : result;
  }

  void attach() {
    memory_.attach();
    states_.clear();
  }

 private:
  auto follower() {
    return [this](const void* address) {
      const void* pointer = nullptr;
      has_failed_ =
          !memory_.readFromPages(
              address, static_cast<void*>(&pointer), sizeof(pointer)) ||
          has_failed_;
      return pointer;
    };
  }

  size_t countThreads() {
    if (const auto now = std::chrono::steady_clock::now();
        now > counted_at_ + std::chrono::milliseconds(250)) {
      counted_at_ = now;
      num_threads_ = 0;
      for (const PyThreadState* state =
               PyInterpreterState_ThreadHead(interpreter);
           state != nullptr && num_threads_ < kMaxThreads;
           ++num_threads_) {
        state = static_cast<const PyThreadState*>(
            follower()(static_cast<const void*>(&state->next)));
      }
    }
    return num_threads_;
  }

  RecscopeSampled readOnce(uint64_t thread, RecscopeStack& stack) {
    has_failed_ = false;
    const PyThreadState*& known = states_[thread];
    const RawFrame* frame =
        known != nullptr ? enter(known, thread, stack) : nullptr;
    // A thread of C++ gets a new state for each call into Python.
    const PyThreadState* next = PyInterpreterState_ThreadHead(interpreter);
    for (size_t i = 0; frame == nullptr && next != nullptr && i < kMaxThreads;
         ++i) {
      known = next;
      frame = enter(known, thread, stack);
      next = state_.next;
    }
    if (frame == nullptr) {
      known = nullptr;
      return has_failed_ ? RecscopeSampled::Torn : RecscopeSampled::NoStack;
    }
    if (!readLinks(frame) || !readCodes()) {
      return RecscopeSampled::Torn;
    }
    if (const uint64_t seams = digestOfSeams();
        std::exchange(seams_[thread], seams) != seams) {
      return RecscopeSampled::Torn;
    }
    stack.num_threads = countThreads();
    stack.frames = frames_.data();
    stack.num_frames = frames_.size();
    return frames_.empty() ? RecscopeSampled::NoStack : RecscopeSampled::Taken;
  }

  // Copies the thread state at `address` into state_. Returns its innermost
  // frame if the state belongs to `thread`, and otherwise null.
  const RawFrame*
  enter(const PyThreadState* address, uint64_t thread, RecscopeStack& stack) {
    memory_.forget();
    if (!memory_.readFromPages(address, &state_, sizeof(state_)) ||
        state_.interp != interpreter) {
      state_.next = nullptr;
      has_failed_ = true;
      return nullptr;
    }
    stack.holds_the_gil = holdsTheGil(address, state_);
    return state_.thread_id == thread ? innermostFrame(state_, follower())
                                      : nullptr;
  }

  // Reads the whole chain of frames before any code object, since the innermost
  // frames change quickly.
  bool readLinks(const RawFrame* frame) {
    links_.clear();
    RawFrame copy{};
    for (size_t i = 0; frame != nullptr && links_.size() < kMaxFrames; ++i) {
      if (i == 4 * kMaxFrames ||
          !memory_.readFromPages(frame, &copy, kFrameBytes)) {
        return false;
      }
      const FrameLink link = linkOf(frame, copy);
      if (link.previous == frame) {
        return false;
      }
      if (!link.is_entry) {
        links_.push_back(link);
      }
      frame = link.previous;
    }
    return true;
  }

  bool readCodes() {
    pieces_.clear();
    for (const FrameLink& link : links_) {
      pieces_.push_back(
          {const_cast<PyCodeObject*>(link.code), sizeof(PyCodeObject)});
    }
    copies_.resize(links_.size());
    if (!memory_.gather(
            pieces_, copies_.data(), copies_.size() * sizeof(PyCodeObject))) {
      return false;
    }
    frames_.clear();
    held_.clear();
    hidden_ = 0;
    bool was_import = false;
    for (size_t i = links_.size(); i-- != 0;) {
      const PyCodeObject& copy = copies_[i];
      if (typeOf(&copy) != &PyCode_Type) {
        return false;
      }
      const Position position = positionOf(links_[i], copy, follower());
      if (position.fits && !position.has_begun) {
        // Only its index is added, so an innermost frame that has not begun,
        // which is common, leaves the digest unchanged.
        hidden_ += i;
        continue;
      }
      const Code* code = position.fits ? codeAt(links_[i].code, copy) : nullptr;
      if (code == nullptr) {
        return false;
      }
      // One frame stands for all the machinery of an import.
      const bool is_import = code->file.starts_with("<frozen importlib");
      if (!std::exchange(was_import, is_import) || !is_import) {
        const int line =
            lineAt(code->lines, copy.co_firstlineno, position.offset);
        frames_.push_back(
            {{code->file.data(), code->file.size()},
             {code->function.data(), code->function.size()},
             static_cast<uint32_t>(std::max(line, 0))});
      }
    }
    return true;
  }

  // Hashes the "seams" of the stack: its outermost frame, and each frame that
  // does not lie directly after its caller in memory. A link that changed while
  // it was read makes the stack begin elsewhere or skip a frame, which changes
  // the seams. A true stack can have seams too, as in a finalizer, so a stack
  // is accepted once two reads in a row have the same ones.
  uint64_t digestOfSeams() const {
    recording::Checksum digest;
    digest.mix(hidden_);
    const auto note = [&](const FrameLink& link) {
      digest.mix(reinterpret_cast<uintptr_t>(link.address))
          .mix(reinterpret_cast<uintptr_t>(link.code));
    };
    if (!links_.empty() && links_.size() < kMaxFrames) {
      note(links_.back());
    }
    std::optional<size_t> outer;
    for (size_t i = links_.size(); i-- != 0;) {
      if (links_[i].is_generator) {
        continue;
      }
      if (outer &&
          !isNextOnStack(
              links_[*outer].address, copies_[*outer], links_[i].address)) {
        note(links_[i]);
      }
      outer = i;
    }
    return digest.value();
  }

  const Code* codeAt(const PyCodeObject* address, const PyCodeObject& copy) {
    std::shared_ptr<const Code>& known = codes_[address];
    if (!known || known->signature != Code::signatureOf(copy)) {
      Code code{.signature = Code::signatureOf(copy)};
      PyCodeObject after{};
      // The code object and its texts may be freed while they are read, so the
      // object is read again afterward and compared.
      if (!readText(copy.co_filename, code.file) ||
          !readText(copy.co_name, code.function) ||
          !readBytes(copy.co_linetable, code.lines) ||
          !memory_.read(address, &after, sizeof(after)) ||
          Code::signatureOf(after) != code.signature) {
        return nullptr;
      }
      known = std::make_shared<const Code>(std::move(code));
    }
    return held_.emplace_back(known).get();
  }

  // Copies a str as UTF-8. An instance of a subclass of str has the same
  // header, but keeps its characters in a separate buffer.
  bool readText(const PyObject* address, std::string& text) {
    PyUnicodeObject copy{};
    const PyASCIIObject& head = copy._base._base;
    unsigned long flags = 0;
    if (!memory_.read(address, &copy, sizeof(PyASCIIObject)) ||
        !memory_.read(
            reinterpret_cast<const char*>(typeOf(&copy)) +
                offsetof(PyTypeObject, tp_flags),
            &flags,
            sizeof(flags)) ||
        (flags & Py_TPFLAGS_UNICODE_SUBCLASS) == 0 || head.length < 0 ||
        !std::has_single_bit(unsigned{head.state.kind})) {
      return false;
    }
    const void* characters = reinterpret_cast<const char*>(address) +
        (head.state.ascii != 0 ? sizeof(PyASCIIObject)
                               : sizeof(PyCompactUnicodeObject));
    const size_t count = std::min(head.length, kMaxNameCharacters);
    const unsigned width = head.state.kind;
    if (head.state.compact == 0) {
      characters =
          memory_.read(address, &copy, sizeof(copy)) ? copy.data.any : nullptr;
    }
    std::vector<Py_UCS4> buffer(count);
    if (!memory_.read(characters, buffer.data(), count * width)) {
      return false;
    }
    text = utf8Of(buffer.data(), count, width);
    return true;
  }

  bool readBytes(const PyObject* address, std::vector<uint8_t>& bytes) {
    PyVarObject head{};
    if (!memory_.read(address, &head, sizeof(head)) ||
        typeOf(&head) != &PyBytes_Type || head.ob_size < 0 ||
        head.ob_size > kMaxTableBytes) {
      return false;
    }
    bytes.resize(head.ob_size);
    return memory_.read(
        reinterpret_cast<const char*>(address) +
            offsetof(PyBytesObject, ob_sval),
        bytes.data(),
        bytes.size());
  }

  UnsafeMemory memory_;
  uint64_t stacks_ = 0;
  std::unordered_map<uint64_t, const PyThreadState*> states_; // By thread.
  // By thread, the digestOfSeams() of the latest read.
  std::unordered_map<uint64_t, uint64_t> seams_;
  std::unordered_map<const PyCodeObject*, std::shared_ptr<const Code>> codes_;

  // The remaining fields describe the latest stack.
  std::chrono::steady_clock::time_point counted_at_;
  size_t num_threads_ = 0;
  bool has_failed_ = false;
  PyThreadState state_{};
  std::vector<FrameLink> links_; // The innermost first, as are the next two.
  std::vector<iovec> pieces_;
  std::vector<PyCodeObject> copies_;
  std::vector<std::shared_ptr<const Code>> held_; // What frames_ points into.
  std::vector<RecscopeFrame> frames_;
  // The sum of the indices of the links that frames_ leaves out because they
  // have not begun.
  size_t hidden_ = 0;
};

// The sampler's thread ends before a fork, and a new one starts on each side of
// it. A thread leaves its reader to the next, which then need not read every
// function's name again.
class BorrowedReader {
 public:
  BorrowedReader() : reader_(spare.exchange(nullptr)) {
    if (!reader_) {
      reader_ = std::make_unique<StackReader>();
    }
    reader_->attach();
  }
  BorrowedReader(const BorrowedReader&) = delete;
  BorrowedReader& operator=(const BorrowedReader&) = delete;

  ~BorrowedReader() {
    reader_.reset(spare.exchange(reader_.release()));
  }

  StackReader* operator->() const {
    return reader_.get();
  }

 private:
  static inline std::atomic<StackReader*> spare{nullptr};
  std::unique_ptr<StackReader> reader_;
};

bool isCaller(const RecscopeFrame& found) {
  PyFrameObject* frame = PyEval_GetFrame();
  const Ref code(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const Ref name(PyObject_GetAttrString(code.get(), "co_name"));
  return name &&
      std::string_view(found.function.data, found.function.size) ==
      PyUnicode_AsUTF8(name.get()) &&
      std::cmp_equal(found.line, PyFrame_GetLineNumber(frame));
}

} // namespace

RecscopeSampled sample(uint64_t thread, RecscopeStack* stack) {
  try {
    thread_local const BorrowedReader reader;
    return interpreter != nullptr ? reader->read(thread, *stack)
                                  : RecscopeSampled::Off;
  } catch (const std::exception&) {
    return RecscopeSampled::Torn; // There was no memory for what it read.
  }
}

std::string checkSampling() {
  char probe = 0;
  if (UnsafeMemory memory; !memory.read(&probe, &probe, 1)) {
    return "the system refuses process_vm_readv: " +
        std::generic_category().message(errno);
  }
  interpreter = PyInterpreterState_Get();
  StackReader reader;
  RecscopeStack stack{};
  if (reader.read(PyThread_get_thread_ident(), stack) ==
          RecscopeSampled::Taken &&
      isCaller(stack.frames[stack.num_frames - 1])) {
    return "";
  }
  interpreter = nullptr;
  return "recscope does not know the frames of this Python";
}

} // namespace recscope::python

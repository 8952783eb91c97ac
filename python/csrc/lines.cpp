#include "python/csrc/lines.h"

#include "python/csrc/python.h"

#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030F0000 || defined(Py_GIL_DISABLED)
#define RECSCOPE_UNKNOWN_FRAMES
#elif PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif
#undef Py_BUILD_CORE

#include <array>
#include <atomic>
#include <filesystem>

#include "recording/format/checksum.h"

namespace recscope::python {
namespace {

// A frame's code, and the offset of the instruction that it is running.
struct Position {
  PyCodeObject* code = nullptr;
  int offset = 0;
};

// Calls `visit(position)` from the innermost frame outward, until that is true.
template <typename Visit>
void walk(
    [[maybe_unused]] const PyThreadState& thread,
    [[maybe_unused]] Visit visit) {
#ifdef RECSCOPE_UNKNOWN_FRAMES
#elif PY_VERSION_HEX < 0x030B0000
  for (auto* frame = thread.frame; frame != nullptr; frame = frame->f_back) {
    if (visit({frame->f_code, 2 * frame->f_lasti})) {
      return;
    }
  }
#else
#if PY_VERSION_HEX >= 0x030D0000
  auto* frame = thread.current_frame;
#else
  auto* frame = thread.cframe->current_frame;
#endif
  for (; frame != nullptr; frame = frame->previous) {
#if PY_VERSION_HEX >= 0x030E0000
    constexpr uintptr_t kTags = 3;
    const bool has_code = frame->owner < FRAME_OWNED_BY_INTERPRETER;
    auto* code =
        reinterpret_cast<PyCodeObject*>(frame->f_executable.bits & ~kTags);
#elif PY_VERSION_HEX >= 0x030D0000
    const bool has_code = !_PyFrame_IsIncomplete(frame);
    auto* code = reinterpret_cast<PyCodeObject*>(frame->f_executable);
#else
    const bool has_code = !_PyFrame_IsIncomplete(frame);
    auto* code = frame->f_code;
#endif
    if (!has_code) {
      continue;
    }
#if PY_VERSION_HEX >= 0x030C0000
    const int offset = PyUnstable_InterpreterFrame_GetLasti(frame);
#else
    const int offset = 2 * _PyInterpreterFrame_LASTI(frame);
#endif
    if (visit({code, offset})) {
      return;
    }
  }
#endif
}

// Python's own encoder needs the GIL.
std::string utf8Of(PyObject* text) {
  std::u32string characters(PyUnicode_GET_LENGTH(text), U'\0');
  for (Py_ssize_t i = 0; i < std::ssize(characters); ++i) {
    const Py_UCS4 each = PyUnicode_READ_CHAR(text, i);
    const auto is_surrogate = static_cast<bool>(Py_UNICODE_IS_SURROGATE(each));
    characters[i] = is_surrogate ? U'\uFFFD' : each;
  }
  return std::filesystem::path(characters).string();
}

// An address alone could come round again with another text.
uint64_t identityOf(PyObject* text) {
  return recording::Checksum()
      .mix(reinterpret_cast<uintptr_t>(text))
      .mix(PyUnicode_GET_LENGTH(text))
      .mix(reinterpret_cast<PyASCIIObject*>(text)->hash)
      .value();
}

bool isLibrary(PyObject* file) {
  // Each has a file's identity, with the answer in its last bit.
  static std::array<std::atomic<uint64_t>, 4096> known;
  const uint64_t identity = identityOf(file) & ~uint64_t{1};
  auto& slot = known[(identity >> 1U) % known.size()];
  uint64_t word = slot.load(std::memory_order_relaxed);
  if ((word & ~uint64_t{1}) != identity) {
    word = identity | (plugin.is_library(textOf(utf8Of(file))) ? 1U : 0U);
    slot.store(word, std::memory_order_relaxed);
  }
  return (word & 1U) != 0;
}

Position find() {
  Position found;
  if (const PyThreadState* thread = PyGILState_GetThisThreadState()) {
    walk(*thread, [&](const Position& position) {
      const bool is_own = !isLibrary(position.code->co_filename);
      found = is_own || found.code == nullptr ? position : found;
      return is_own;
    });
  }
  return found;
}

} // namespace

uint64_t identifyLine() {
  const auto [code, offset] = find();
  return code == nullptr ? 0
                         : recording::Checksum()
                               .mix(identityOf(code->co_filename))
                               .mix(identityOf(code->co_name))
                               .mix(code->co_firstlineno)
                               .mix(offset)
                               .value();
}

void describeLine(void (*report)(void*, const RecscopeFrame*), void* context) {
  if (const auto [code, offset] = find(); code != nullptr) {
    const std::string file = utf8Of(code->co_filename);
    const std::string function = utf8Of(code->co_name);
    const int line = std::max(PyCode_Addr2Line(code, offset), 0);
    const RecscopeFrame frame{
        textOf(file), textOf(function), static_cast<uint32_t>(line)};
    report(context, &frame);
  }
}

} // namespace recscope::python

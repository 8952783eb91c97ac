// How each CPython lays out its frames and its tables of lines. This is the one
// place that uses its internal headers. Nothing here needs the GIL.
#pragma once

#include "python/csrc/python.h"

#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x03100000 || defined(PYPY_VERSION)
#define RECSCOPE_UNKNOWN_FRAMES
#elif PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE

#include <cstring>
#include <span>
#include <string>

namespace recscope::python {

#ifdef RECSCOPE_UNKNOWN_FRAMES
struct RawFrame {};
constexpr size_t kFrameBytes = sizeof(RawFrame);
#elif PY_VERSION_HEX >= 0x030B0000
using RawFrame = _PyInterpreterFrame;
constexpr size_t kFrameBytes = offsetof(RawFrame, localsplus);
#else
using RawFrame = PyFrameObject;
constexpr size_t kFrameBytes = offsetof(RawFrame, f_lineno);
#endif

/// The fields of a frame that a stack walk needs. All come from the frame's
/// first kFrameBytes bytes.
struct FrameLink {
  const RawFrame* address = nullptr;
  const RawFrame* previous = nullptr;
  /// An entry frame only marks where C called Python, and has no code.
  bool is_entry = false;
  const PyCodeObject* code = nullptr;
  /// The address of the current instruction, or in Python 3.10 its offset.
  intptr_t instruction = 0;
  bool is_generator = false;
  /// In a free-threaded build, the index of the thread-local copy of the
  /// bytecode that the frame runs.
  int32_t bytecode_copy = 0;
};

inline FrameLink linkOf(
    const RawFrame* address,
    [[maybe_unused]] const RawFrame& frame) {
  FrameLink link{.address = address};
#ifdef RECSCOPE_UNKNOWN_FRAMES
#elif PY_VERSION_HEX < 0x030B0000
  link.previous = frame.f_back;
  link.code = frame.f_code;
  link.instruction = intptr_t{2} * frame.f_lasti;
#else
  link.previous = frame.previous;
  link.is_generator = frame.owner == FRAME_OWNED_BY_GENERATOR;
  link.is_entry = frame.owner > FRAME_OWNED_BY_FRAME_OBJECT;
#if PY_VERSION_HEX >= 0x030E0000
  constexpr uintptr_t kTags = 3;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is a tagged pointer
  link.code = reinterpret_cast<PyCodeObject*>(frame.f_executable.bits & ~kTags);
#elif PY_VERSION_HEX >= 0x030D0000
  link.code = reinterpret_cast<PyCodeObject*>(frame.f_executable);
#else
  link.code = frame.f_code;
#endif
#if PY_VERSION_HEX >= 0x030D0000
  link.instruction = reinterpret_cast<intptr_t>(frame.instr_ptr);
#else
  link.instruction = reinterpret_cast<intptr_t>(frame.prev_instr);
#endif
#if PY_VERSION_HEX >= 0x030E0000 && defined(Py_GIL_DISABLED)
  link.bytecode_copy = frame.tlbc_index;
#endif
#endif
  return link;
}

/// Whether the frame `inner` lies directly after `outer` in memory, where a
/// call usually puts it. `outer` runs `code`, and neither frame may be a
/// generator's. Python 3.10 puts frames anywhere, so there this is always true.
inline bool isNextOnStack(
    [[maybe_unused]] const RawFrame* outer,
    [[maybe_unused]] const PyCodeObject& code,
    [[maybe_unused]] const RawFrame* inner) {
#if defined(RECSCOPE_UNKNOWN_FRAMES) || PY_VERSION_HEX < 0x030B0000
  return true;
#else
  const size_t slots = size_t{0} + code.co_nlocalsplus + code.co_stacksize;
  return reinterpret_cast<uintptr_t>(inner) ==
      reinterpret_cast<uintptr_t>(outer) + kFrameBytes +
      (slots * sizeof(void*));
#endif
}

// `thread` and `code` below may be copies. So whatever they point to is reached
// through `follow(address)`, which returns the pointer that is stored there.

template <typename Follow>
const RawFrame* innermostFrame(
    [[maybe_unused]] const PyThreadState& thread,
    [[maybe_unused]] Follow follow) {
#ifdef RECSCOPE_UNKNOWN_FRAMES
  return nullptr;
#elif PY_VERSION_HEX >= 0x030D0000
  return thread.current_frame;
#elif PY_VERSION_HEX >= 0x030B0000
  return static_cast<const RawFrame*>(follow(
      reinterpret_cast<const char*>(thread.cframe) +
      offsetof(_PyCFrame, current_frame)));
#else
  return thread.frame;
#endif
}

/// Where a frame is in its code.
struct Position {
  bool fits = false; // False if the frame cannot be one of that code.
  // False until the frame's first traceable instruction. Tracebacks leave such
  // a frame out too.
  bool has_begun = false;
  int offset = 0; // In bytes.
};

template <typename Follow>
Position positionOf(
    [[maybe_unused]] const FrameLink& link,
    [[maybe_unused]] const PyCodeObject& code,
    [[maybe_unused]] Follow follow) {
#ifdef RECSCOPE_UNKNOWN_FRAMES
  return {};
#elif PY_VERSION_HEX < 0x030B0000
  return {
      .fits = link.instruction >= -2 && link.instruction < INT32_MAX,
      .has_begun = true,
      .offset = static_cast<int>(link.instruction)};
#else
  auto first = reinterpret_cast<uintptr_t>(link.code) +
      offsetof(PyCodeObject, co_code_adaptive);
#if PY_VERSION_HEX >= 0x030E0000 && defined(Py_GIL_DISABLED)
  if (link.bytecode_copy != 0) {
    first = reinterpret_cast<uintptr_t>(follow(
        reinterpret_cast<const char*>(code.co_tlbc) +
        offsetof(_PyCodeArray, entries) +
        (link.bytecode_copy * sizeof(char*))));
  }
#endif
  const auto offset = static_cast<intptr_t>(link.instruction - first);
  return {
      .fits = offset >= -2 && offset / 2 <= code.ob_base.ob_size,
      .has_begun = link.is_generator || offset / 2 >= code._co_firsttraceable,
      .offset = static_cast<int>(offset)};
#endif
}

/// Returns the line of the instruction at `offset`, where `table` is a code's
/// co_linetable. An instruction with no line gets that of the one before. It is
/// safe to pass any bytes as the table.
int lineAt(std::span<const uint8_t> table, int first_line, int offset);

/// The characters of a str, each `width` bytes wide, as UTF-8.
std::string utf8Of(const void* characters, size_t count, unsigned width);

} // namespace recscope::python

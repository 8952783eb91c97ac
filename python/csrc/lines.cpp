#include "python/csrc/lines.h"

#include "python/csrc/frames.h"

#include <array>
#include <atomic>

#include "recording/format/checksum.h"

namespace recscope::python {
namespace {

// A frame's code, and the offset of the instruction that it is running.
struct Place {
  const PyCodeObject* code = nullptr;
  int offset = 0;
};

// Calls `visit(place)` from the innermost frame outward, until it returns true.
template <typename Visit>
void walk(const PyThreadState& thread, Visit visit) {
  const auto follow = [](const void* address) {
    return *static_cast<const void* const*>(address);
  };
  for (const RawFrame* frame = innermostFrame(thread, follow);
       frame != nullptr;) {
    const FrameLink link = linkOf(frame, *frame);
    const Position position =
        link.is_entry ? Position() : positionOf(link, *link.code, follow);
    if (position.has_begun && visit({link.code, position.offset})) {
      return;
    }
    frame = link.previous;
  }
}

std::string copyText(PyObject* text) {
  return python::utf8Of(
      PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text), PyUnicode_KIND(text));
}

// Hashes a str by its address, length and cached hash. The address alone is not
// enough, since another str may reuse it.
uint64_t identityOf(PyObject* text) {
  return recording::Checksum()
      .mix(reinterpret_cast<uintptr_t>(text))
      .mix(PyUnicode_GET_LENGTH(text))
      .mix(reinterpret_cast<PyASCIIObject*>(text)->hash)
      .value();
}

bool isLibrary(PyObject* file) {
  // A lock-free cache. Each word holds the identity of a file's name, with the
  // answer in its lowest bit.
  static std::array<std::atomic<uint64_t>, 4096> known;
  const uint64_t identity = identityOf(file) & ~uint64_t{1};
  auto& slot = known[(identity >> 1U) % known.size()];
  uint64_t word = slot.load(std::memory_order_relaxed);
  if ((word & ~uint64_t{1}) != identity) {
    word = identity | (plugin.is_library(textOf(copyText(file))) ? 1U : 0U);
    slot.store(word, std::memory_order_relaxed);
  }
  return (word & 1U) != 0;
}

Place find() {
  Place found;
  if (const PyThreadState* thread = PyGILState_GetThisThreadState()) {
    walk(*thread, [&](const Place& place) {
      const bool is_own = !isLibrary(place.code->co_filename);
      found = is_own || found.code == nullptr ? place : found;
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
    const std::string file = copyText(code->co_filename);
    const std::string function = copyText(code->co_name);
    const std::span table(
        reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(code->co_linetable)),
        PyBytes_GET_SIZE(code->co_linetable));
    const int line = std::max(lineAt(table, code->co_firstlineno, offset), 0);
    const RecscopeFrame frame{
        textOf(file), textOf(function), static_cast<uint32_t>(line)};
    report(context, &frame);
  }
}

} // namespace recscope::python

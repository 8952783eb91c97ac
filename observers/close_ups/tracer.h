// Observes one thread's modules and operators for a while, along with the
// autograd nodes of any thread. Its callbacks are in LibTorch's list only
// during a close-up, and a fork ends the close-up. Any thread may call these
// functions.
#pragma once

#include <optional>

#include "observers/close_ups/device_trace.h"
#include "recording/publish/captures.h"

namespace recscope::observers::close_ups {

/// A close-up that has ended.
struct FinishedCloseUp {
  Rows rows;
  // Its finish has yet to give the rows their device times.
  DeviceTrace devices;
  uint64_t cost_ns;
  // Observing stopped early, as when a table or the event limit filled.
  bool is_cut;
  std::vector<recording::CapturedEvent> events; // Only a capture has these.
};

enum class Purpose : uint8_t {
  Turn,
  // A fixed length of time, with a tighter limit on its number of events.
  Stretch,
  Capture, // A turn for `recscope capture`, which also keeps every single call.
};

/// Begins a close-up of the thread `tid`. While torch.profiler runs, it does
/// nothing and returns false, because observing would change that profiler's
/// times.
bool begin(
    uint32_t tid,
    recording::Phase phase,
    Purpose purpose,
    const Streams& streams);

/// Notes that the calling thread is now in `phase`, if it is the observed
/// thread.
void notePhase(recording::Phase phase, const Streams& streams);

bool isCut();

/// Ends the close-up and returns it, or nothing if a fork has already ended it.
std::optional<FinishedCloseUp> end();

/// Returns the unique number of the close-up that observes the calling thread,
/// or 0 if none does.
uint64_t serialHere();

/// Begins a module's call, and returns the token to pass to endLayer. `of` is
/// the module's class, and `spent_ns` is the time that the caller spent on
/// finding its name.
uint64_t
beginLayer(std::string_view name, std::string_view of, uint64_t spent_ns);
void endLayer(uint64_t token);

} // namespace recscope::observers::close_ups

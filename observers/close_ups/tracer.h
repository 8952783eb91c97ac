// Observes one thread's modules and operators for a while, with the autograd
// nodes of any thread. Its callbacks are in LibTorch's list only meanwhile, and
// a fork ends that. Any thread may call these.
#pragma once

#include <optional>

#include "observers/close_ups/device_trace.h"
#include "recording/publish/captures.h"

namespace recscope::observers::close_ups {

struct Taken {
  Rows rows;
  DeviceTrace devices; // It has yet to give the rows their times.
  uint64_t cost_ns;
  bool is_cut; // It has run out of room, or has seen enough.
  std::vector<recording::CapturedEvent> events; // Of a capture.
};

enum class Purpose : uint8_t {
  Turn,
  Stretch, // The number of its events is bounded more tightly.
  Capture, // A turn, of which each call is kept by itself too.
};

/// It does nothing and returns false while torch.profiler runs, whose times it
/// would change.
bool begin(
    uint32_t tid,
    recording::Phase phase,
    Purpose purpose,
    const Streams& streams);

/// The calling thread, if it is the one observed, is now in `phase`.
void notePhase(recording::Phase phase, const Streams& streams);

bool isCut();

/// Nothing if a fork has ended it.
std::optional<Taken> end();

/// Another number for each close-up that observes the calling thread, or 0.
uint64_t serialHere();

/// `spent_ns` went into naming it. Returns what to end it with.
uint64_t
beginLayer(std::string_view name, std::string_view of, uint64_t spent_ns);
void endLayer(uint64_t token);

} // namespace recscope::observers::close_ups

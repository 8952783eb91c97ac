#pragma once

#include <deque>
#include <map>

#include "observers/gpu/cupti.h"
#include "observers/gpu/gpu_clock.h"
#include "observers/gpu/gpu_mark.h"
#include "recording/write/lane.h"

namespace recscope::observers {

/// Joins each piece of GPU work to the call that launched it and to that call's
/// mark, which arrive in any order, and writes it to the recording.
class GpuMatcher final : public cupti::Sink {
 public:
  GpuMatcher(recording::Writer& writer, uint8_t collection);

  void onBuffer() override;
  void onWork(const cupti::Work& work, std::string_view name) override;
  void onCall(uint32_t correlation, uint64_t start, uint64_t end) override;
  void onExternalId(uint32_t correlation, uint64_t id) override;
  void onBufferEnd(uint64_t dropped) override;

  /// Writes the work that still waits. No more records may come.
  void finish();

 private:
  // Correlation ids count up, so a table that is indexed by their low bits
  // holds the latest calls.
  static constexpr uint32_t kLaunches = 1U << 18U;
  static constexpr size_t kMaxWaiting = 1U << 15U;
  static constexpr size_t kMaxNames = 4096;

  struct Launch {
    uint64_t start_ns = 0; // 0 until the call's record has come.
    uint32_t duration_ns = 0;
    uint32_t correlation = 0;
    GpuMark mark; // Its `collection` is 0 until the mark has arrived.
  };

  struct Waiting {
    cupti::Work work; // Its times are already on the recording's clock.
    std::string name;
    uint64_t since_ns;
  };

  Launch& claim(uint32_t correlation);
  Launch find(uint32_t correlation) const;
  bool isDue(const Waiting& waiting) const;
  void writeDue();
  const std::string& readable(std::string_view name);
  void write(const cupti::Work& work, std::string_view name);

  recording::Store& store_;
  recording::PathTable& paths_;
  recording::Lane lane_;
  const uint8_t collection_;
  GpuClock clock_;
  uint64_t now_ns_ = 0;
  uint32_t latest_correlation_ = 0;
  std::vector<Launch> launches_;
  std::deque<Waiting> waiting_;
  std::map<std::string, std::string, std::less<>> names_;
};

} // namespace recscope::observers

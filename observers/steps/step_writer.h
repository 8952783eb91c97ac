#pragma once

#include "observers/steps/gauges.h"
#include "observers/steps/idle_estimator.h"
#include "observers/steps/tally.h"
#include "recording/write/writer.h"

namespace recscope::observers {

/// All the steps so far, added up.
struct StepTotals {
  uint64_t steps = 0;
  recording::PhaseTimes phases{};
  uint64_t device_steps = 0; // The steps that a device has timed and finished.
  recording::PhaseTimes device_phases{};
  uint64_t probed_steps = 0; // The device steps whose idle time is known.
  uint64_t device_idle_ns = 0;
  // The longest of the steps that the caller asked about.
  uint64_t longest_ns = 0;
  uint64_t rss_bytes = 0;
};

/// Writes steps that have ended, with their samples, once the device has timed
/// them. Not thread-safe.
class StepWriter {
 public:
  StepWriter(recording::Writer& writer, DeviceClock& device)
      : writer_(writer), device_(device), history_(writer.store()) {}

  /// Queues a step, and writes those that are ready. Pass `may_ask_device` only
  /// on one of the job's own threads, since no other may query the device.
  void add(EndedStep ended, bool may_ask_device);

  /// Writes all the queued steps, without waiting for the device's times.
  void flush() {
    writeAwaited(0, /*may_ask_device=*/true);
  }

  /// Files samples under the stage that they have turned out to be in.
  void file(const Samples& samples, recording::Stage stage);

  /// Notes that the job gives the next step the number `number`.
  void renumber(uint64_t number);

  /// Leaves the resources that the process has used so far out of every step.
  void skipUsage() {
    counted_ = gauges_.usage;
  }

  uint64_t numSteps() const {
    return history_.numSteps();
  }

  /// When the latest step ended on the host, or 0.
  uint64_t endNs() const {
    return end_ns_;
  }

  /// How long after the host the device ended the latest step that it has
  /// timed.
  uint64_t lagNs() const {
    return lag_ns_;
  }

  /// Returns the totals of all steps. Their `longest_ns` covers only the recent
  /// steps from the index `first` on.
  StepTotals totals(uint64_t first) const;

  /// Takes a heartbeat's readings.
  void setGauges(const Gauges& latest);

  const Gauges& gauges() const {
    return gauges_;
  }

  IdleEstimator idle_estimator;
  /// Whether many steps may pass between two heartbeats. A slow step then
  /// awaits the next one, which says whether it waited for a CPU.
  bool is_heartbeat_slow = false;

 private:
  // A device's queue holds about this many launches, and a step has at least
  // one, so the host cannot be more steps ahead than this.
  static constexpr size_t kMaxAwaited = 1024;
  static constexpr size_t kMaxBusyPeriods = 1024;

  uint64_t addBusyPeriod(uint64_t start_ns, uint64_t end_ns);
  void writeAwaited(size_t most_left, bool may_ask_device);
  void moveToDevice(EndedStep& ended, const DeviceTimes& times);
  void addIdleScopes(const SampleId& id, uint64_t ns, recording::Step& step);
  void write(EndedStep& ended);
  void
  file(const SampleId& id, uint64_t ns, recording::Stage stage, bool is_idle);

  recording::Writer& writer_;
  DeviceClock& device_;
  recording::HistoryWriter history_;
  std::deque<EndedStep> awaited_; // Steps that await the device or a heartbeat.
  // The latest periods in which any step was open, in order.
  std::deque<std::pair<uint64_t, uint64_t>> busy_;
  uint64_t end_ns_ = 0;
  uint64_t lag_ns_ = 0;
  Gauges gauges_;
  Usage counted_{};
  StepTotals totals_;
};

} // namespace recscope::observers

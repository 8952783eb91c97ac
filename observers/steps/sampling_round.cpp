#include "observers/steps/sampling_round.h"

#include "recording/write/owners.h"

namespace recscope::observers {

using recording::Activity;

namespace {

bool joinsAtExit(const RecscopeFrame& frame) {
  const std::string_view file(frame.file.data, frame.file.size);
  return std::string_view(frame.function.data, frame.function.size) ==
      "_shutdown" &&
      file.substr(recording::ownershipOf(file).root_bytes) == "threading.py";
}

} // namespace

void SamplingRound::judge(
    const Steps::Target& target,
    bool holds_the_gil,
    bool is_long,
    Seen& seen) {
  using enum Wait::Kind;
  seen.activity = Activity::Operator;
  seen.sender = Sender::None;
  seen.is_active = true;
  seen.runs_own_code = std::ranges::any_of(seen.frames, [](const auto& frame) {
    return recording::ownershipOf(frame.file).owner == recording::Owner::User;
  });
  if (target.in_operator == torch_private::InOperator::Yes) {
    return;
  }
  // A thread whose CPU time has not grown may still be runnable, since the
  // sampler itself may have taken its CPU. Its system call tells.
  const uint32_t tid = target.thread.tid;
  const Wait wait = cpuNsOf(tid) > seen.cpu_ns ? Wait() : waitOf(tid);
  if (target.may_idle) {
    seen.sender = senderOf(wait, seen.frames, is_long, source_);
  }
  seen.is_active = seen.runs_own_code || target.takes_part ||
      (wait.kind != Lock && wait.kind != TimedLock && wait.kind != Sleep);
  // If it is unknown whether the thread is in an operator, this guesses. An
  // operator releases the GIL, and waits only for its own worker threads.
  const bool may_be_operator =
      target.in_operator == torch_private::InOperator::Unknown &&
      !holds_the_gil && seen.sender == Sender::None &&
      (wait.kind == None || (wait.kind == Lock && !target.may_idle));
  if (!may_be_operator) {
    const auto busy = holds_the_gil ? Activity::Python : Activity::Native;
    seen.activity = wait.kind == None ? busy : Activity::Waiting;
  }
}

RecscopeSampled
// NOLINTNEXTLINE(misc-no-recursion): the awaited thread awaits no other
SamplingRound::read(const Steps::Target& target, uint64_t cpu_ns, Seen& seen) {
  RecscopeStack stack{};
  const RecscopeSampled result = sampler_(target.thread.handle, &stack);
  if (result != RecscopeSampled::Taken) {
    return result;
  }
  const std::span frames(stack.frames, stack.num_frames);
  if (target.awaited.tid != 0 && std::ranges::any_of(frames, joinsAtExit)) {
    const Thread& other = target.awaited;
    return read(
        {.thread = other,
         .in_operator = torch_private::inOperator(other.probe)},
        cpuNsOf(other.tid),
        seen);
  }
  // The strings are copied, because the sampler's own last only until it reads
  // the next thread.
  seen.text.clear();
  for (const RecscopeFrame& frame : frames) {
    seen.text.append(frame.file.data, frame.file.size);
    seen.text.append(frame.function.data, frame.function.size);
  }
  seen.frames.clear();
  for (std::string_view rest = seen.text; const RecscopeFrame& frame : frames) {
    seen.frames.push_back(
        {rest.substr(0, frame.file.size),
         rest.substr(frame.file.size, frame.function.size),
         frame.line});
    rest.remove_prefix(frame.file.size + frame.function.size);
  }
  num_threads_ = stack.num_threads;
  seen.round = rounds_;
  const bool is_long = std::exchange(seen.cpu_ns, cpu_ns) == cpu_ns;
  judge(target, stack.holds_the_gil, is_long, seen);
  return result;
}

std::vector<SamplingRound::Reading> SamplingRound::take(
    std::span<const Steps::Target> targets,
    bool has_ended_a_bystander) {
  // A thread that was waiting, and whose CPU time has not grown, is still at
  // the same place, so its stack need not be read. It is read now and then all
  // the same, since whatever was to send it work may have died.
  constexpr uint64_t kMostRoundsUnread = 64;
  ++rounds_;
  std::vector<Reading> readings;
  Senders senders{.has_ended_one = has_ended_a_bystander};
  for (const Steps::Target& target : targets) {
    Seen& seen = seen_[target.tally];
    const uint64_t cpu_ns = cpuNsOf(target.thread.tid);
    const bool has_moved = seen.activity != Activity::Waiting ||
        seen.cpu_ns != cpu_ns || rounds_ > seen.round + kMostRoundsUnread;
    Reading& reading = readings.emplace_back(
        Reading{
            target,
            has_moved ? read(target, cpu_ns, seen) : RecscopeSampled::Taken,
            {}});
    if (reading.result == RecscopeSampled::Taken) {
      reading.sample = {
          std::span(seen.frames).first(has_moved ? seen.frames.size() : 0),
          seen.activity};
      reading.is_synchronizing = !seen.frames.empty() &&
          seen.frames.back().function == "synchronize" &&
          seen.activity != Activity::Python;
      ++senders.num_seen;
      senders.num_active += seen.is_active ? 1 : 0;
      senders.has_busy_one |= target.is_bystander && seen.runs_own_code &&
          seen.activity != Activity::Waiting;
    }
  }
  senders.num_threads = num_threads_;
  // If several threads take part in the steps, they are a server's pool. A busy
  // thread is then serving a request and not producing input, and the pool's
  // other threads are idle.
  senders.has_busy_one = senders.has_busy_one &&
      std::ranges::count(targets, true, &Steps::Target::takes_part) <= 1;
  for (Reading& reading : readings) {
    const Seen& seen = seen_[reading.target.tally];
    const bool waits_in_a_pool = !seen.runs_own_code;
    reading.sample.is_idle = seen.sender == Sender::Outside ||
        (seen.sender == Sender::Thread &&
         (waits_in_a_pool || senders.leaveIdle()));
  }
  return readings;
}

} // namespace recscope::observers

#include "observers/shared_scope.h"

namespace recscope::observers {

SharedScope::SharedScope(
    const Place& place,
    const BusyClock& covered,
    recording::OpenSlot* slot,
    Ptr parent)
    : place(place),
      depth_(parent ? (parent->depth_ + 1) % kMaxDepth : 0),
      parent_(depth_ != 0 ? std::move(parent) : Ptr()),
      covered_(covered),
      slot_(slot) {}

SharedScope* SharedScope::nearestOpen(SharedScope* scope, uint64_t session) {
  while (scope != nullptr && !scope->takesChildren()) {
    scope = scope->parent_.get();
  }
  return scope != nullptr && scope->place.session == session ? scope : nullptr;
}

void SharedScope::cover(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  covered_.begin(now_ns);
}

void SharedScope::uncover(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  covered_.end(now_ns);
}

void SharedScope::showInSlot(uint64_t idle_ns, uint64_t suspended_since_ns) {
  if (slot_ != nullptr) {
    recording::publish(slot_->suspended_since_ns, suspended_since_ns);
    recording::publish(slot_->idle_ns, idle_ns);
  }
}

void SharedScope::suspend(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  covered_.begin(now_ns);
  suspended_.begin(now_ns);
  showInSlot(suspended_.before_ns, now_ns);
}

void SharedScope::resume(uint64_t now_ns) {
  const std::scoped_lock lock(lock_);
  covered_.end(now_ns);
  suspended_.end(now_ns);
  showInSlot(suspended_.read(now_ns), 0);
}

SharedScope::Times SharedScope::end(uint64_t now_ns) {
  detach();
  const std::scoped_lock lock(lock_);
  if (suspended_.since_ns != 0) {
    showInSlot(0, 0); // Clear the slot for the next scope that gets it.
  }
  slot_ = nullptr;
  return {suspended_.read(now_ns), covered_.read(now_ns)};
}

void SuspendedScopes::put(const void* record, Scopes scopes) {
  const std::scoped_lock lock(mutex_);
  by_record_[record] = std::move(scopes);
}

SuspendedScopes::Scopes SuspendedScopes::take(const void* record) {
  const std::scoped_lock lock(mutex_);
  auto entry = by_record_.extract(record);
  return entry ? std::move(entry.mapped()) : Scopes();
}

} // namespace recscope::observers

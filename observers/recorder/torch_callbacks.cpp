#include "observers/recorder/torch_callbacks.h"

#include "classes/scope_start.h"

namespace recscope::observers {

void TorchCallbacks::Entry::add() {
  if (callback && handle == 0) {
    handle = at::addGlobalCallback(*callback);
  }
}

void TorchCallbacks::Entry::remove() {
  if (handle != 0) {
    at::removeCallback(std::exchange(handle, 0));
  }
}

void TorchCallbacks::add(
    const at::RecordFunctionCallback& scopes,
    const at::RecordFunctionCallback& nodes,
    bool needs_nodes) {
  scopes_.callback = scopes;
  nodes_.callback = nodes;
  scopes_.add();
  nodes_.add();
  passes_ = 0;
  state_ = needs_nodes ? State::Settled : State::NoLabelsYet;
}

void TorchCallbacks::remove() {
  state_ = State::Settled;
  may_be_withdrawn = false;
  for (Entry* entry : {&scopes_, &nodes_}) {
    entry->remove();
    entry->callback.reset();
  }
}

void TorchCallbacks::inherit(const TorchCallbacks& parent) {
  scopes_ = parent.scopes_;
  nodes_ = parent.nodes_;
  const bool lacks_nodes = nodes_.callback && nodes_.handle == 0;
  state_ = lacks_nodes ? State::InheritedWithoutNodes : State::Settled;
}

void TorchCallbacks::settle() {
  scopes_.add();
  nodes_.add();
  state_ = State::Settled;
}

void TorchCallbacks::beginBackwardPass(bool needs_nodes, bool may_withdraw) {
  // RECORD_USER_SCOPE cannot bring a withdrawn callback back, as a Scope does.
  // So the callback for scopes stays during the first passes and a few later
  // ones, to see whether the job has such labels. The period is prime, so that
  // it keeps in step with no accumulation of gradients.
  constexpr uint64_t kFirstPasses = 3;
  constexpr uint64_t kPeriod = 17;
  if (needs_nodes || state_ != State::NoLabelsYet) {
    settle();
    return;
  }
  nodes_.remove();
  ++passes_;
  if (passes_ > kFirstPasses && passes_ % kPeriod != 0 && may_withdraw) {
    may_be_withdrawn = true;
    scopes_.remove();
  }
}

void TorchCallbacks::restoreScopes() {
  scopes_.add();
}

} // namespace recscope::observers

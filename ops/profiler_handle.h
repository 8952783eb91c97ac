// torch.classes.profiler._RecordFunction objects that stand for a ScopeHandle.
#pragma once

#include "classes/scope_handle.h"
#include "classes/torch_private.h"

namespace recscope::ops {

using ProfilerHandle = c10::intrusive_ptr<torch_private::TorchHandle>;

ProfilerHandle toProfilerHandle(c10::intrusive_ptr<ScopeHandle> scope);

/// The scope of a handle, whether we or LibTorch made it.
c10::intrusive_ptr<ScopeHandle> scopeOf(const ProfilerHandle& handle);

/// Leaves `scope` for this thread's next call of recscope::_take_scope, which
/// returns a handle for it. That is how the Python extension, which does not
/// link LibTorch, gets a handle.
void offerScope(Scope scope);

} // namespace recscope::ops

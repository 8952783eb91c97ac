#pragma once

namespace recscope {

/// Registers torch.classes.recscope._Label, the state of a record_function in
/// TorchScript. A module keeps one for all the threads that run it, so unlike
/// a ScopeHandle it can have many scopes open.
void defineSharedLabel();

} // namespace recscope

// The handlers for os.register_at_fork. Python warns if a process has other
// threads when it forks, so the plugin's threads end before a fork and start
// again after it.
#pragma once

namespace recscope::python {

void beforeFork();
void afterForkInParent();

} // namespace recscope::python

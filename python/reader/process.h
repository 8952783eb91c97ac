// A process, its events and its small sections, as Python's rows.
#pragma once

#include "python/reader/rows.h"
#include "recording/read/process.h"

namespace recscope::python {

py::object describeProcess(const recording::Process& process);

/// Returns only the scopes, without backward and GPU work.
py::list describeEvents(
    const recording::Process& process,
    std::span<const recording::Event> events);

py::object describePulse(const recording::Process& process);

py::object describeLife(const recording::Process& process);

py::object describeAccelerators(const recording::Process& process);

py::object describeNumbering(const recording::Process& process);

py::object describeKernelTimes(const recording::Process& process);

} // namespace recscope::python

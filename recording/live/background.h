// Threads that a job does not notice, and never has to wait for.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace recscope::recording {

/// Starts a thread that blocks all signals, since those are for the job's
/// threads. Throws std::system_error.
std::thread startWithoutSignals(const char* name, std::function<void()> work);

/// Like startWithoutSignals, and the thread also has its own table of
/// descriptors. So a file that it opens never takes a number that the job would
/// get, and the job cannot close it. The thread has no standard error. Throws
/// std::system_error.
std::thread startInBackground(const char* name, std::function<void()> work);

/// Runs work that may block forever, as any call on a network file system may.
/// Returns false if the work has not ended in time, and leaves it running, so
/// `work` must own all that it uses. Rethrows what `work` throws.
bool callWithTimeout(
    std::chrono::milliseconds timeout,
    std::function<void()> work);

} // namespace recscope::recording

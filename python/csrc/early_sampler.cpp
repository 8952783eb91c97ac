#include "python/csrc/early_sampler.h"

#include "python/csrc/python.h"

#include <array>
#include <chrono>
#include <condition_variable>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "python/csrc/plugin.h"
#include "python/csrc/sampler.h"
#include "recording/live/background.h"

namespace recscope::python {
namespace {

class EarlySampler {
 public:
  void start() {
    if (!thread_.joinable()) {
      is_stopping_ = false;
      thread_ =
          recording::startInBackground("recscope-sample", [this] { run(); });
    }
  }

  void stop() {
    if (thread_.joinable()) {
      std::unique_lock lock(mutex_);
      is_stopping_ = true;
      lock.unlock();
      changed_.notify_one();
      thread_.join();
    }
  }

  // Gives the samples to the plugin. Call it only after stop().
  void handOver() const {
    for (const auto& [stack, ns] : stacks_) {
      std::vector<RecscopeFrame> frames;
      for (const auto& [file, function, line] : stack) {
        frames.push_back({textOf(*file), textOf(*function), line});
      }
      plugin.add_early_sample(frames.data(), frames.size(), ns);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Stack =
      std::vector<std::tuple<const std::string*, const std::string*, uint32_t>>;

  static constexpr size_t kMaxStacks = 2048;
  static constexpr auto kShortestPause = std::chrono::milliseconds(9);
  // A sample that is later than this counts only for the usual pause, so that
  // the time for which the process was suspended is not charged to a line.
  static constexpr auto kLongestDelay = std::chrono::milliseconds(300);

  // The pause between samples grows with the sampler's age, since the program
  // may run for days and never import torch.
  void run() {
    std::unique_lock lock(mutex_);
    for (auto last = Clock::now();;) {
      const auto pause =
          std::max<Clock::duration>(kShortestPause, (last - born_) / 200);
      if (changed_.wait_for(lock, pause, [&] { return is_stopping_; })) {
        return;
      }
      const auto now = Clock::now();
      const auto passed = now - std::exchange(last, now);
      if (RecscopeStack stack{};
          sample(target_, &stack) == RecscopeSampled::Taken) {
        add({stack.frames, stack.num_frames},
            passed < pause + kLongestDelay ? passed : pause);
      }
    }
  }

  void add(
      std::span<const RecscopeFrame> frames,
      std::chrono::nanoseconds time) {
    const auto keep = [&](RecscopeText text) {
      return &*texts_.emplace(text.data, text.size).first;
    };
    Stack stack;
    for (const RecscopeFrame& frame : frames) {
      stack.emplace_back(keep(frame.file), keep(frame.function), frame.line);
    }
    // Once the table is full, a new stack loses its innermost frames until it
    // matches a known stack or has only two left.
    while (stacks_.size() >= kMaxStacks && stack.size() > 2 &&
           !stacks_.contains(stack)) {
      stack.pop_back();
    }
    stacks_[std::move(stack)] += time.count();
  }

  const uint64_t target_ = PyThread_get_thread_ident();
  const Clock::time_point born_ = Clock::now();
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_stopping_ = false;
  std::set<std::string> texts_;
  std::map<Stack, uint64_t> stacks_;
};

// The GIL guards this. A forked child abandons the sampler, and a process that
// exits leaks it.
EarlySampler* early_sampler = nullptr;

PyObject* startEarly(PyObject* /*module*/, PyObject* /*nothing*/) {
  try {
    if (early_sampler == nullptr && checkSampling().empty()) {
      early_sampler = new EarlySampler;
    }
    if (early_sampler != nullptr) {
      early_sampler->start();
    }
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  Py_RETURN_NONE;
}

PyObject* stopEarly(PyObject* /*module*/, PyObject* /*nothing*/) {
  if (early_sampler != nullptr) {
    early_sampler->stop();
  }
  Py_RETURN_NONE;
}

PyObject* dropEarly(PyObject* /*module*/, PyObject* /*nothing*/) {
  early_sampler = nullptr;
  Py_RETURN_NONE;
}

std::array<PyMethodDef, 4> early_functions = {{
    {"start", &startEarly, METH_NOARGS, nullptr},
    {"stop", &stopEarly, METH_NOARGS, nullptr},
    {"drop", &dropEarly, METH_NOARGS, nullptr},
    {},
}};

PyModuleDef early_module = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "recscope._early",
    .m_methods = early_functions.data()};

} // namespace

void handOverEarlySamples() {
  if (const std::unique_ptr<EarlySampler> sampler{
          std::exchange(early_sampler, nullptr)}) {
    sampler->stop();
    sampler->handOver();
  }
}

} // namespace recscope::python

// NOLINTNEXTLINE: Python looks for this name
PyMODINIT_FUNC PyInit__early() {
  return PyModuleDef_Init(&recscope::python::early_module);
}

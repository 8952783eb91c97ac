#include "recording/publish/publisher.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "recording/live/background.h"
#include "recording/live/origin.h"
#include "recording/publish/run_files.h"

namespace recscope::recording {
namespace {

using SteadyClock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using std::chrono::seconds;

// No file is to be 10 s behind. A new file may have to wait for a second
// update, which then follows after the short period. Otherwise the long period
// applies once the run is a minute old.
constexpr auto kShortPeriod = seconds(3);
constexpr auto kLongPeriod = seconds(6);
constexpr auto kAgeForTheLongPeriod = seconds(60);
constexpr auto kPeriodOfRequests = milliseconds(1000);
constexpr auto kPeriodInACapture = milliseconds(100);
// At its end, the job stops waiting if one file takes longer than this.
constexpr auto kPatience = milliseconds(2500);
// It also stops waiting if all the files together take longer than this.
constexpr auto kLongestFinish = seconds(10);
constexpr auto kLongestPause = milliseconds(100);

bool canPublish(const Segment& segment) {
  return !segment.hasEnded() &&
      (segment.file().header.origin.machine != thisMachine() ||
       !isSuspended(segment.identity().pid));
}

} // namespace

class Publisher::Worker : public std::enable_shared_from_this<Worker> {
 public:
  Worker(Segment::Ptr own, std::shared_ptr<Captures> captures)
      : own_(std::move(own)),
        captures_(std::move(captures)),
        destination_(own_->destination()),
        is_main_(own_->identity().is_child == 0),
        files_(destination_, [this] { noteProgress(); }),
        has_first_copy_(!is_main_),
        has_swept_(!is_main_) {}

  void start() {
    const std::scoped_lock lock(mutex_);
    startUnlessPaused();
  }

  void awaitFirstCopy() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(
        lock, seconds(2), [&] { return has_first_copy_ || !is_running_; });
  }

  void pause() {
    std::unique_lock lock(mutex_);
    ++pauses_;
    changed_.notify_all();
    const auto since = busy_since_.value_or(SteadyClock::now());
    changed_.wait_until(
        lock, since + kLongestPause, [&] { return !is_running_; });
    if (!is_running_ && thread_.joinable()) {
      thread_.join();
    }
  }

  void resume() {
    const std::scoped_lock lock(mutex_);
    pauses_ -= pauses_ != 0 ? 1 : 0;
    startUnlessPaused();
  }

  std::string finish() {
    std::unique_lock lock(mutex_);
    if (std::exchange(is_finishing_, true)) {
      return {};
    }
    publish(own_->head().is_exiting, 1);
    progress_ = busy_since_ ? progress_ : SteadyClock::now();
    startUnlessPaused();
    changed_.notify_all();
    const auto end = SteadyClock::now() + kLongestFinish;
    while (is_running_ &&
           SteadyClock::now() < std::min(end, progress_ + kPatience)) {
      changed_.wait_until(lock, std::min(end, progress_ + kPatience));
    }
    if (thread_.joinable()) {
      is_running_ ? thread_.detach() : thread_.join();
    }
    if (is_done_ && !error_) {
      return {};
    }
    return "cannot write the recording to " + destination_.directory.string() +
        ": " + (is_done_ ? error_.message() : "it does not answer") +
        (own_->id() < 0 ? ""
                        : ". This host keeps it in memory for a day, and "
                          "`recscope report` there reads and saves it");
  }

 private:
  bool isWanted() const {
    return !is_done_ && (pauses_ == 0 || is_finishing_);
  }

  void startUnlessPaused() {
    if (is_running_ || !isWanted()) {
      return;
    }
    if (thread_.joinable()) {
      thread_.join();
    }
    try {
      thread_ = startInBackground(
          "recscope-files", [self = weak_from_this().lock()] { self->run(); });
      is_running_ = true;
    } catch (const std::system_error& failure) {
      error_ = failure.code();
      is_done_ = is_finishing_;
    }
  }

  void noteProgress() {
    const std::scoped_lock lock(mutex_);
    progress_ = SteadyClock::now();
  }

  // Calls `work` without the lock.
  template <typename Work>
  void attempt(std::unique_lock<std::mutex>& lock, Work work) {
    busy_since_ = progress_ = SteadyClock::now();
    lock.unlock();
    std::error_code error;
    try {
      error = work();
    } catch (const std::system_error& failure) {
      error = failure.code();
    } catch (const std::bad_alloc&) {
      error = std::make_error_code(std::errc::not_enough_memory);
    }
    lock.lock();
    error_ = error;
    busy_since_.reset();
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (isWanted()) {
      if (!has_first_copy_) {
        attempt(lock, [&] { return files_.writeFirst(*own_); });
        has_first_copy_ = true;
        changed_.notify_all();
      } else if (!std::exchange(has_swept_, true)) {
        lock.unlock();
        publishLeftovers();
        lock.lock();
      } else if (is_finishing_) {
        attempt(lock, [&] {
          if (is_capturing_) {
            serveCapture();
          }
          return writeLast();
        });
        is_done_ = true;
      } else if (SteadyClock::now() >= due_) {
        const auto began = SteadyClock::now();
        bool is_current = false;
        attempt(lock, [&] {
          is_current = update();
          return std::error_code();
        });
        const bool is_old = began - born_ >= kAgeForTheLongPeriod;
        due_ = began + (is_current && is_old ? kLongPeriod : kShortPeriod);
      } else if (SteadyClock::now() >= request_due_) {
        attempt(lock, [&] {
          serveCapture();
          return std::error_code();
        });
        request_due_ = SteadyClock::now() +
            (is_capturing_ ? kPeriodInACapture : kPeriodOfRequests);
      } else {
        changed_.wait_until(lock, std::min(due_, request_due_));
      }
    }
    is_running_ = false;
    changed_.notify_all();
  }

  // Returns the segments whose files this process must write. That is all of
  // the run's on this host, unless an older process, the "elder", can write
  // them. A process whose memory is not shared always writes just its own file.
  std::vector<Segment::Ptr> segmentsToWrite() {
    if (own_->id() < 0) {
      return {own_};
    }
    if (elder_ && canPublish(*elder_)) {
      return {};
    }
    auto all = Segment::list(destination_.run, known_);
    const auto first = std::ranges::find_if(all, [&](const auto& each) {
      return each->id() == own_->id() || canPublish(*each);
    });
    const bool has_elder =
        !is_main_ && first != all.end() && (*first)->id() != own_->id();
    elder_ = has_elder ? *first : nullptr;
    return has_elder ? std::vector<Segment::Ptr>() : all;
  }

  void serveCapture() {
    const Header& header = own_->file().header;
    if (is_main_ || header.num_steps != 0 || header.role == Role::Rank) {
      is_capturing_ = captures_->serve(
          destination_.directory / own_->fileName(), header.identity.epoch_ns);
    }
  }

  // Returns whether this process has files to write, and has written them all.
  // One that has none must notice soon if its elder dies.
  bool update() {
    const auto segments = segmentsToWrite();
    return !segments.empty() && files_.update(segments);
  }

  // Writes this process's last file itself even if there is an elder, since
  // that could be killed before its next update.
  std::error_code writeLast() {
    const auto segments = segmentsToWrite();
    // After an exec, the process that began the run counts as a child.
    const uint32_t main_pid = destination_.main_pid;
    const bool is_over = main_pid == own_->identity().pid ||
        (!segments.empty() && !isAlive(main_pid));
    return files_.finish(
        segments.empty() ? std::vector{own_} : segments, is_over);
  }

  const Segment::Ptr own_;
  const std::shared_ptr<Captures> captures_;
  const Destination destination_;
  const bool is_main_;
  const SteadyClock::time_point born_ = SteadyClock::now();
  // Only the background thread uses these four.
  bool is_capturing_ = false;
  RunFiles files_;
  Segment::Ptr elder_;
  Segment::Known known_{.own = own_};

  std::mutex mutex_; // Guards the rest.
  std::condition_variable changed_;
  std::thread thread_;
  bool is_running_ = false;
  bool has_first_copy_;
  bool has_swept_;
  bool is_finishing_ = false;
  bool is_done_ = false;
  uint32_t pauses_ = 0;
  SteadyClock::time_point due_ = born_ + kShortPeriod;
  SteadyClock::time_point request_due_ = SteadyClock::now() + kPeriodOfRequests;
  SteadyClock::time_point progress_;
  std::optional<SteadyClock::time_point> busy_since_;
  std::error_code error_; // The result of the latest attempt().
};

Publisher::Publisher(Segment::Ptr own, std::shared_ptr<Captures> captures)
    : worker_(std::make_shared<Worker>(std::move(own), std::move(captures))) {
  worker_->start();
}

Publisher::~Publisher() {
  worker_->finish();
}

void Publisher::awaitFirstCopy() {
  worker_->awaitFirstCopy();
}

void Publisher::pause() {
  worker_->pause();
}

void Publisher::resume() {
  worker_->resume();
}

std::string Publisher::finish() {
  return worker_->finish();
}

} // namespace recscope::recording

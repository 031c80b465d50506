#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "base/helper_cpus.hpp"
#include "linux/settings/subscription.hpp"

namespace ipoib::kernel {

// A setting of Linux's, or why it could not be read.
template <typename Value>
struct Reading {
  Value value{};
  std::string failure{};

  bool operator==(const Reading&) const = default;
};

// Reads a setting on a thread of its own, and again whenever it may have changed.
template <typename Value>
class Watcher : Pinned {
 public:
  // `has_news` is false if only the period has passed. It may throw.
  using Read = std::function<Value(bool has_news)>;

  // The `period` is for changes that Linux does not announce.
  Watcher(const char* name, Subscription::Settings news, std::optional<Duration> period, Read read)
      : name_(name), news_(std::move(news)), period_(period), next_read_(std::move(read)) {}
  ~Watcher() {
    thread_.request_stop();
    wake_.ring();
  }

  void replace(Read read) {
    const std::lock_guard lock(mutex_);
    next_read_ = std::move(read);
    wake_.ring();
  }
  // The latest, if Linux has had news or the value has changed since the last call.
  std::optional<Reading<Value>> take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(latest_, std::nullopt);
  }
  // Until take() has something.
  void await() {
    std::unique_lock lock(mutex_);
    has_posted_.wait(lock, [this] { return latest_.has_value(); });
  }

 private:
  static constexpr Duration pause_between_readings = 20ms;
  static constexpr Duration retry_interval = 500ms;

  void run(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), name_);
    move_to_helper_cpus();
    while (!stop.stop_requested()) {
      try {
        follow(stop);
      } catch (const std::exception& error) {
        Reading<Value> failed;
        failed.failure = error.what();
        post(std::move(failed));
        if (!stop.stop_requested()) await_bell(wake_, retry_interval);
      }
    }
  }

  void follow(const std::stop_token& stop) {
    Subscription subscription(news_);
    std::optional<Value> last;
    for (bool has_news = true; !stop.stop_requested();) {
      has_news |= take_next_read();
      Value value = read_(has_news);
      if (has_news || value != last) post({value});
      last = std::move(value);
      if (has_news) await_bell(wake_, pause_between_readings);
      has_news = take_next_read();
      if (!has_news && !stop.stop_requested()) has_news = subscription.await(wake_, period_);
    }
  }

  bool take_next_read() {
    const std::lock_guard lock(mutex_);
    if (!next_read_) return false;
    read_ = std::exchange(next_read_, nullptr);
    return true;
  }

  void post(Reading<Value> reading) {
    const std::lock_guard lock(mutex_);
    latest_ = std::move(reading);
    has_posted_.notify_all();
  }

  const char* name_;
  Subscription::Settings news_;
  std::optional<Duration> period_;
  Doorbell wake_;
  Read read_;  // the thread's own
  std::mutex mutex_;
  std::condition_variable has_posted_;
  Read next_read_;
  std::optional<Reading<Value>> latest_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

}  // namespace ipoib::kernel

#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "base/background.hpp"
#include "manage/api/call.hpp"

namespace ipoib::api {

// Takes calls through `later`, `commit` and `is_done`, one call at a time.
class SlowCalls : Pinned {
 public:
  using Reply = std::function<void(uint64_t client, std::string line)>;

  SlowCalls(Background* background, Reply reply)
      : background_(background), reply_(std::move(reply)) {}

  // `result` is the handler's, and counts unless the call has `later` or `outcome`.
  void add(uint64_t client, std::shared_ptr<Call> call, const Json& result);
  void advance();

  size_t size() const { return calls_.size(); }
  bool is_under_way(uint64_t client) const {
    return stage_ != Stage::idle && calls_.front().client == client;
  }

 private:
  enum class Stage : uint8_t { idle, in_background, committed };

  struct Entry {
    uint64_t client;
    std::shared_ptr<Call> call;
    std::string line;
  };

  void commit(const std::function<void()>& check);
  // Replies if `step` throws, or if the call is done after it.
  void go_on(const std::function<void()>& step);

  Background* background_;
  Reply reply_;
  std::deque<Entry> calls_;
  Stage stage_ = Stage::idle;  // of the first
};

}  // namespace ipoib::api

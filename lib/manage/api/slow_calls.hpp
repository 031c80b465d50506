#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "manage/api/call.hpp"

namespace ipoib::api {

// Takes calls through `commit` and `is_done`, one call at a time.
class SlowCalls : Pinned {
 public:
  using Reply = std::function<void(uint64_t client, std::string line)>;

  explicit SlowCalls(Reply reply) : reply_(std::move(reply)) {}

  // `result` is the handler's, and counts unless the call has `outcome`.
  void add(uint64_t client, std::shared_ptr<Call> call, const Json& result);
  void advance();

  size_t size() const { return calls_.size(); }
  bool is_under_way(uint64_t client) const { return has_begun_ && calls_.front().client == client; }

 private:
  struct Entry {
    uint64_t client;
    std::shared_ptr<Call> call;
    std::string line;
  };

  Reply reply_;
  std::deque<Entry> calls_;
  bool has_begun_ = false;  // the first
};

}  // namespace ipoib::api

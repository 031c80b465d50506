#include "manage/api/slow_calls.hpp"

#include <nlohmann/json.hpp>

namespace ipoib::api {

void SlowCalls::add(uint64_t client, std::shared_ptr<Call> call, const Json& result) {
  calls_.push_back({client, std::move(call), encode_result(result)});
}

void SlowCalls::advance() {
  if (calls_.empty() || stage_ == Stage::in_background) return;
  if (stage_ == Stage::committed) return go_on([] {});
  Entry& first = calls_.front();
  if (!first.call->later) return commit([] {});
  stage_ = Stage::in_background;
  background_->submit([&first] { first.line = encode_result(first.call->later()); },
                      [this](std::future<void> outcome) { commit([&] { outcome.get(); }); });
}

void SlowCalls::commit(const std::function<void()>& check) {
  stage_ = Stage::committed;
  go_on([&] {
    check();
    if (calls_.front().call->commit) calls_.front().call->commit();
  });
}

void SlowCalls::go_on(const std::function<void()>& step) {
  Entry& first = calls_.front();
  try {
    step();
    if (first.call->is_done && !first.call->is_done()) return;
    if (first.call->outcome) first.line = encode_result(first.call->outcome());
  } catch (const std::exception& error) {
    first.line = encode_error(error.what());
  }
  const uint64_t client = first.client;
  std::string line = std::move(first.line);
  calls_.pop_front();
  stage_ = Stage::idle;
  reply_(client, std::move(line));
}

}  // namespace ipoib::api

#include "manage/api/slow_calls.hpp"

#include <nlohmann/json.hpp>
#include <utility>

namespace ipoib::api {

void SlowCalls::add(uint64_t client, std::shared_ptr<Call> call, const Json& result) {
  calls_.push_back({client, std::move(call), encode_result(result)});
}

void SlowCalls::advance() {
  if (calls_.empty()) return;
  Entry& first = calls_.front();
  try {
    if (!std::exchange(has_begun_, true) && first.call->commit) first.call->commit();
    if (!first.call->is_done()) return;
    if (first.call->outcome) first.line = encode_result(first.call->outcome());
  } catch (const std::exception& error) {
    first.line = encode_error(error.what());
  }
  const uint64_t client = first.client;
  std::string line = std::move(first.line);
  calls_.pop_front();
  has_begun_ = false;
  reply_(client, std::move(line));
}

}  // namespace ipoib::api

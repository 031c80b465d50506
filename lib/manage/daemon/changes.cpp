#include "manage/daemon/changes.hpp"

#include <nlohmann/json.hpp>

namespace ipoib {

struct Changes::Queued {
  std::unique_ptr<Change> change;
  std::promise<api::Json> outcome;
};

Changes::Changes() = default;

Changes::~Changes() = default;

std::future<api::Json> Changes::add(std::unique_ptr<Change> change) {
  queue_.push_back({std::move(change)});
  return queue_.back().outcome.get_future();
}

void Changes::advance() {
  if (queue_.empty()) return;
  Queued& first = queue_.front();
  try {
    std::optional<api::Json> result = first.change->advance();
    if (!result) return;
    first.outcome.set_value(std::move(*result));
  } catch (const std::exception&) {
    first.outcome.set_exception(std::current_exception());
  }
  queue_.pop_front();
}

bool Changes::is_idle() const { return queue_.empty(); }

}  // namespace ipoib

#include "control/detour/cookie_keeper.hpp"

#include <memory>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace ipoib {

void CookieKeeper::want(Wanted wanted) {
  is_due_ |= wanted != wanted_;
  wanted_ = std::move(wanted);
}

std::string CookieKeeper::apply(const Wanted& wanted) try {
  if (!wanted) {
    table_.reset();
    return {};
  }
  if (!table_) table_.emplace();
  table_->install(*wanted);
  return {};
} catch (const Error& error) {
  // Old tables might take one interface's cookies for another's.
  table_.reset();
  return error.what();
}

void CookieKeeper::note(std::string failure) {
  if (!failure.empty() && failure != failure_) {
    log::warning("no flow can be leased, as we {}", failure);
  }
  failure_ = std::move(failure);
}

void CookieKeeper::apply_now() {
  if (std::exchange(is_due_, false)) note(apply(wanted_));
}

void CookieKeeper::advance(Instant now) {
  if (!background_.is_idle() || !(is_due_ || (!failure_.empty() && now >= retry_at_))) return;
  is_due_ = false;
  retry_at_ = now + retry_interval;
  const auto failure = std::make_shared<std::string>();
  background_.submit([this, failure, wanted = wanted_] { *failure = apply(wanted); },
                     [this, failure](std::future<void> /*outcome*/) { note(*failure); });
}

}  // namespace ipoib

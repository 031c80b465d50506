#include "protocol/fabric/traps.hpp"

namespace ipoib::fabric {
namespace {

constexpr std::array traps{Trap::port_in_service, Trap::port_out_of_service, Trap::group_created,
                           Trap::group_deleted};
constexpr uint8_t about_a_second = 18;  // 4.096 microseconds times two to this power

SaMessage subscription(Trap trap, bool subscribe) {
  return {
      .method = MadMethod::set,
      .record = InformInfo{.subscribe = subscribe, .trap = trap, .response_time = about_a_second}};
}

}  // namespace

Traps::Traps(SaClient& sa, bool owns_reports, Handler handler) : sa_(sa), wanted_(owns_reports) {
  sa_.set_notice_handler([handler = std::move(handler)](const Notice& notice, Instant now) {
    if (notice.generic && std::ranges::count(traps, notice.trap) != 0) {
      handler(notice.trap, notice.gid, now);
    }
  });
}

Traps::~Traps() { sa_.set_notice_handler({}); }

void Traps::refresh(Instant now) {
  if (!wanted_) return;
  port_ = sa_.port();
  requests_ = {};
  accepted_ = 0;
  refusals_ = 0;
  retry_at_ = now;
  subscribe_next(now);
}

void Traps::unsubscribe(Instant now) {
  if (!std::exchange(wanted_, false)) return;
  requests_ = {};
  for (size_t i = 0; i < accepted_; ++i) {
    requests_[i] = sa_.submit(
        Priority::join, subscription(traps[i], false), [](const SaMessage&, Instant) {}, now);
  }
  accepted_ = 0;
}

void Traps::advance(Instant now) {
  if (port_ != sa_.port()) refresh(now);
  subscribe_next(now);
}

// One at a time, so that an SA which refuses or ignores them is asked little.
void Traps::subscribe_next(Instant now) {
  if (!wanted_ || !port_ || subscribed() || requests_[accepted_].pending() || now < retry_at_) {
    return;
  }
  const auto on_answer = [this](const SaMessage& answer, Instant then) {
    if (answer.status == MadStatus::ok) {
      ++accepted_;
      subscribe_next(then);
    } else {
      retry_at_ = then + 1s * (1 << std::min(refusals_++, 8U));
    }
  };
  requests_[accepted_] =
      sa_.submit(Priority::join, subscription(traps[accepted_], true), on_answer, now);
}

}  // namespace ipoib::fabric

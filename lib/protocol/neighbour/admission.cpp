#include "protocol/neighbour/admission.hpp"

namespace ipoib::neighbour {
namespace {

constexpr size_t refusal_slots = 65536;
constexpr Duration tick_length = 50ms;
// What counts as a retransmission. Sooner is the same burst, and later is the next pass of a scan.
constexpr Duration soonest_retry = 150ms;
constexpr Duration latest_retry = 4500ms;
constexpr Duration memory = 30s;

}  // namespace

bool Admission::admit(const IpAddress& ip, Instant now) {
  return budget_.take(now) || admit_from_reserve(ip, now);
}

bool Admission::admit_from_reserve(const IpAddress& ip, Instant now) {
  refusals_.resize(refusal_slots);
  forget_at_ = now + memory;

  const size_t hash = BytewiseHash{}(ip);
  const Refusal fresh{.tick = uint16_t(now.time_since_epoch() / tick_length),
                      .fingerprint = uint16_t(hash / refusal_slots),
                      .kind = Refusal::Kind::waiting};
  Refusal& last = refusals_[hash % refusal_slots];
  const Duration age = uint16_t(fresh.tick - last.tick) * tick_length;
  const bool was_served = last.kind == Refusal::Kind::served;
  if (last.kind == Refusal::Kind::none || last.fingerprint != fresh.fingerprint ||
      age > (was_served ? memory : latest_retry)) {
    last = fresh;
    return false;
  }
  if (was_served || age < soonest_retry || !reserve_.take(now)) return false;
  last = {fresh.tick, fresh.fingerprint, Refusal::Kind::served};
  return true;
}

void Admission::advance(Instant now) {
  if (!refusals_.empty() && now >= forget_at_) refusals_ = std::vector<Refusal>();
}

}  // namespace ipoib::neighbour

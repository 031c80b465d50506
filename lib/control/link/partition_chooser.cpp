#include "control/link/partition_chooser.hpp"

namespace ipoib {
namespace {

constexpr Duration group_lookup_interval = 2s;

}  // namespace

Pkey PartitionChooser::choose(const Facts& facts, Instant now) {
  if (!facts.alternative) return default_pkey;
  if (!facts.has_default) return *facts.alternative;
  if (facts.current != default_pkey && facts.current != facts.alternative) return default_pkey;
  if (!facts.group_is_absent) {
    lookup_ = {};
    has_group_.reset();
    return facts.current;
  }
  const Pkey other = facts.current == default_pkey ? *facts.alternative : default_pkey;
  if (has_group_ == other) return other;
  if (now >= next_lookup_) look_up_group(other, now);
  return facts.current;
}

// Replacing the ticket cancels a lookup that is still unanswered.
void PartitionChooser::look_up_group(Pkey pkey, Instant now) {
  next_lookup_ = now + group_lookup_interval;
  lookup_ = sa_.submit(
      fabric::Priority::join,
      {.mask = member_mask::mgid, .record = McMemberRecord{.mgid = broadcast_mgid(pkey)}},
      [this, pkey](const SaMessage& answer, Instant) {
        if (answer.status == MadStatus::ok) has_group_ = pkey;
      },
      now);
}

}  // namespace ipoib

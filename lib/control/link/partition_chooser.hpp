#pragma once

#include <optional>

#include "protocol/fabric/sa_client.hpp"

namespace ipoib {

// Chooses the partition of an interface that has no `pkey`: the default one, or else the one at
// index 0 of the P_Key table. It leaves one that is in the table only if the SA says that this has
// no broadcast group and that the other has.
class PartitionChooser : Pinned {
 public:
  struct Facts {
    Pkey current;
    bool group_is_absent = false;     // that of the current partition
    bool has_default = false;         // in the table
    std::optional<Pkey> alternative;  // the one at index 0, if it may be used
  };

  explicit PartitionChooser(fabric::SaClient& sa) : sa_(sa) {}

  // Call it on every step while the port is active.
  Pkey choose(const Facts& facts, Instant now);

 private:
  void look_up_group(Pkey pkey, Instant now);

  fabric::SaClient& sa_;
  fabric::SaClient::Ticket lookup_;
  Instant next_lookup_ = Instant::min();
  std::optional<Pkey> has_group_;
};

}  // namespace ipoib

#pragma once

#include <functional>
#include <map>
#include <set>

#include "infiniband/soft/subnet.hpp"

namespace ipoib::hca::soft {

// Creates and deletes multicast groups, and assigns their MLIDs, as OpenSM does.
class Groups : Pinned {
 public:
  using Notify = std::function<void(Trap, const Gid&)>;

  Groups(Subnet& subnet, Notify notify) : subnet_(subnet), notify_(std::move(notify)) {}

  // Null if there is no MLID left. It must get a full member next, or be permanent.
  Group* create(McMemberRecord record, bool permanent = false);
  void join(Group& group, PortIndex port, uint8_t bits);
  // JoinState bits are not reference-counted. A group is deleted with its last full member.
  void leave(const Gid& mgid, PortIndex port, uint8_t bits);
  // Of every partition, or of one.
  void leave_all(PortIndex port, std::optional<Pkey> partition = {});
  // Null unless the group exists, or can be created with that broadcast group's parameters.
  Group* find_or_create(const Gid& mgid, const Gid& broadcast);
  void add_host(Group& group, HostIndex host);
  void remove_host(const Gid& mgid, HostIndex host);
  void remove_partition(Pkey partition);

 private:
  struct SharedMlid {
    Lid mlid{};
    uint32_t group_count = 0;
  };

  bool shares_mlid(const Gid& mgid) const;
  std::optional<Lid> take_mlid(const McMemberRecord& record);
  void free_mlid(const McMemberRecord& record);
  void remove(Gid mgid);
  void remove_if_deserted(const Group& group);
  std::vector<Gid> select(const std::function<bool(const Group&)>& wanted) const;

  Subnet& subnet_;
  Notify notify_;
  uint16_t unused_mlid_ = uint16_t(first_multicast_lid);
  std::set<Lid> freed_mlids_;
  std::map<uint16_t, SharedMlid> shared_mlids_;  // by partition
};

}  // namespace ipoib::hca::soft

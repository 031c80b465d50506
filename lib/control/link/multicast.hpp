#pragma once

#include <map>
#include <set>

#include "control/link/datagram_qps.hpp"
#include "control/link/link_context.hpp"
#include "control/link/waiting_frames.hpp"
#include "protocol/fabric/group_scanner.hpp"
#include "protocol/fabric/groups.hpp"

namespace ipoib {

// Turns an interface's memberships into QP attachments and next hops.
class Multicast : Pinned, private fabric::Groups::Listener {
 public:
  Multicast(const LinkContext& context, DatagramQps& qps, uint64_t seed);
  ~Multicast();

  void listen(const IpAddress& group, bool joined);
  // For packets that wait: publishes the group's hop, now or once it is joined.
  void resolve(const IpAddress& group);
  void send(const neighbour::Frame& frame, const IpAddress& group);
  void publish_all();
  void drop_waiting_frames();

  fabric::GroupScanner& scanner() { return scanner_; }
  fabric::Groups& groups() { return groups_; }
  const fabric::Groups& groups() const { return groups_; }

 private:
  struct Group {
    std::optional<AddressHandles::Slot> slot;
    uint16_t mtu = 0;
    std::set<IpAddress> addresses;  // that packets were sent to
    WaitingFrames frames;
  };

  void group_joined(const Gid& mgid, const McMemberRecord& record, bool receives,
                    Instant now) override;
  void group_left(const Gid& mgid, Instant now) override;
  void group_absent(const Gid& mgid, Instant now) override;
  void join_failed(const Gid& mgid, std::string_view cause, uint32_t failures) override;
  bool group_was_used(const Gid& mgid) override;
  void memberships_lost(Instant now) override;

  Gid mgid_of(const IpAddress& group) const;
  void offer(const Gid& mgid, fabric::Purpose purpose);
  void open(const Gid& mgid, const McMemberRecord& record);
  void publish(Group& group);
  void close(const Gid& mgid);

  LinkContext context_;
  DatagramQps& qps_;
  fabric::Groups groups_;
  fabric::GroupScanner scanner_{context_.port.sa(), groups_};
  std::map<Gid, Group> outlets_;
  RareLog log_;
  RareLog loss_log_;
};

}  // namespace ipoib

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/rare_log.hpp"
#include "control/link/hca_queues.hpp"
#include "control/link/stall_watch.hpp"
#include "device/infiniband/qp_states.hpp"

namespace ipoib {

// An interface's UD QPs, one for each worker, reset when they fail. The first is attached to the
// multicast groups. While a worker is stuck, another's QP takes the place of its own.
class DatagramQps : Pinned {
 public:
  DatagramQps(hca::Hca& hca, HcaQueues& queues, InterfaceId interface, std::string name);
  ~DatagramQps();

  // Without keys, the QPs stay in RESET. They keep their QPNs either way.
  void set_keys(std::optional<PartitionKeys> keys, uint16_t port_mtu);
  void on_failure(Qpn qpn);
  // Before the worker's queue is closed. advance() creates a new QP.
  void destroy(size_t worker);
  // Returns whether qpns() has changed.
  bool advance(Instant now);

  // The one that each worker's peers are to send to. Empty until every worker has had a QP.
  const std::vector<Qpn>& qpns() const { return qpns_; }
  // Why a QP cannot be made to work. Empty if all do.
  const std::string& fault() const { return fault_; }

  void attach(const Gid& mgid, Lid mlid);
  void detach(const Gid& mgid);

 private:
  struct Member {
    std::unique_ptr<HcaQueues::Pair> pair;
    std::optional<PartitionKeys> running;  // nothing in RESET, or on the way there
    bool is_resetting = false;
    bool failed = false;
    StallWatch stall{StallWatch::datagram_patience};
  };
  struct Attachment {
    Lid mlid{};
    bool done = false;
  };

  std::string_view diagnose(size_t worker, Instant now);
  void mend(size_t worker, Instant now);
  void attach_missing(Instant now);
  void detach_all();
  bool has_all() const;
  void update_siblings();
  bool update_qpns();

  hca::Hca& hca_;
  HcaQueues& queues_;
  InterfaceId interface_;
  std::string name_;
  std::optional<PartitionKeys> keys_;
  uint16_t port_mtu_ = 0;
  std::vector<Member> members_;
  std::vector<Qpn> qpns_;
  std::map<Gid, Attachment> attachments_;
  size_t listener_ = 0;  // the worker whose QP has them
  bool attachments_missing_ = false;
  bool siblings_stale_ = false;
  Instant retry_at_{};
  Instant attach_at_{};
  std::string fault_;
  RareLog repair_log_;
  RareLog attach_log_;
};

}  // namespace ipoib

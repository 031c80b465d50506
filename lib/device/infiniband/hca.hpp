#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "base/time.hpp"
#include "device/infiniband/rings.hpp"
#include "protocol/wire/infiniband.hpp"

namespace ipoib::config {
struct InfinibandInterface;
}

// The interface that real adapters and the embedded fabric implement: set-up verbs, events and
// MADs. The data path uses the queues that it creates, directly or by verbs.
namespace ipoib::hca {

// No device reports `testing`: it stands for an active port during our loopback test.
enum class LinkState : uint8_t { down, awaiting_subnet_manager, active, testing };

struct PortStatus {
  LinkState state = LinkState::down;
  Lid lid{};
  uint8_t lmc = 0;
  Lid sm_lid{};
  uint8_t sm_sl = 0;
  Gid gid;
  uint16_t mtu = 0;
  uint32_t megabits_per_second = 0;
  bool requires_grh = false;
  std::vector<Pkey> pkeys;  // by index; unused entries are 0

  bool operator==(const PortStatus&) const = default;
};

struct Identity {
  std::string device;
  uint8_t port = 1;
  Guid node_guid{};
  Guid port_guid{};
  int numa_node = -1;
  // It has not appeared yet. `device` and `port` (or 0) are then the selector's, and `port_guid` is
  // a placeholder that only tells it from other ports.
  bool is_awaited = false;
};

struct Limits {
  uint32_t queue_depth = 0;  // of a send queue or an SRQ
  uint32_t cq_depth = 0;
  uint32_t send_segments = 0;
  uint32_t srq_segments = 0;
  uint32_t attached_groups = 0;
};

struct Event {
  ibv_event_type type{};
  Qpn qpn{};               // for an event of a QP
  const void* queue = {};  // for an event of a CQ or an SRQ: that object, to compare only
};

// The far end of a MAD, which is always a QP1.
struct MadPeer {
  Lid lid{};
  uint8_t sl = 0;
  uint16_t pkey_index = 0;
  std::optional<Gid> gid;  // set where the packet has, or needs, a GRH
};

struct ReceivedMad {
  MadPeer from;
  Mad bytes{};
};

class Hca;

struct Destroy {
  Hca* hca = nullptr;
  void operator()(auto* object) const noexcept;
};

// Must not outlive its Hca.
template <typename T>
using Owned = std::unique_ptr<T, Destroy>;

// One open port of a channel adapter, for the control core. Calls throw Error unless marked, and
// all of those throw once the device has vanished; its objects can still be destroyed.
class Hca : Pinned {
 public:
  virtual ~Hca() = default;

  virtual const Identity& identity() const noexcept = 0;
  virtual const Limits& limits() const noexcept = 0;
  virtual PortStatus query_port() = 0;

  virtual Owned<ibv_mr> register_memory(void* start, size_t length) = 0;
  // A domain for the queues of one thread. It shares the keys and address handles of this Hca, and
  // where the provider has thread domains, its SRQs and QPs take no locks. So while its thread
  // runs, a QP may be reset or destroyed only if none of its receive completions is left in a CQ.
  virtual Owned<ibv_pd> create_domain() = 0;
  // With `has_events` its `channel` is its own, unless the device has none to give.
  virtual Owned<ibv_cq> create_cq(ibv_pd& domain, uint32_t depth, bool has_events = false) = 0;
  // For the thread of such a CQ, when the channel is readable. False if there was no event.
  virtual bool take_completion_event(ibv_cq& cq) noexcept = 0;
  virtual Owned<ibv_srq> create_srq(ibv_pd& domain, uint32_t depth, uint32_t segments) = 0;
  // Writes what was granted into `attributes.cap`.
  virtual Owned<ibv_qp> create_qp(ibv_pd& domain, ibv_qp_init_attr& attributes) = 0;
  virtual void modify_qp(ibv_qp& qp, ibv_qp_attr attributes, int mask) = 0;
  virtual ibv_qp_state query_qp_state(ibv_qp& qp) = 0;
  virtual Owned<ibv_ah> create_ah(ibv_ah_attr attributes) = 0;
  // Null unless its queues are a ConnectX's.
  virtual Rings* rings() noexcept = 0;
  virtual void attach(ibv_qp& qp, const Gid& mgid, Lid mlid) = 0;
  virtual void detach(ibv_qp& qp, const Gid& mgid, Lid mlid) noexcept = 0;

  // These become readable when next_event() or receive_mad() has something.
  virtual std::vector<int> descriptors() const = 0;
  // Already acknowledged. Other ports' events are left out.
  virtual std::optional<Event> next_event() noexcept = 0;

  // Sends once, by the agent of the MAD's class. Of an SA request's TID only the low 32 bits come
  // back. A failure is a lost MAD, since every sender retries anyway.
  virtual void send_mad(const MadPeer& to, const Mad& mad) noexcept = 0;
  // SA responses and, once claimed, SA reports and CM messages.
  virtual std::optional<ReceivedMad> receive_mad() noexcept = 0;
  // A port has one owner for each. False if that is someone else, such as the kernel's ib_cm.
  virtual bool claim_sa_reports() noexcept = 0;
  virtual bool claim_cm() noexcept = 0;

 protected:
  friend Destroy;
  virtual void destroy(ibv_mr* mr) noexcept = 0;
  virtual void destroy(ibv_pd* domain) noexcept = 0;
  virtual void destroy(ibv_cq* cq) noexcept = 0;
  virtual void destroy(ibv_srq* srq) noexcept = 0;
  virtual void destroy(ibv_qp* qp) noexcept = 0;
  virtual void destroy(ibv_ah* ah) noexcept = 0;
};

void Destroy::operator()(auto* object) const noexcept { hca->destroy(object); }

// Counts the packets that a port drops from now on because no receive is posted. mlx5 has one such
// counter for all of a port's QPs, the kernel's and other programs' too.
class OverrunCounter : Pinned {
 public:
  virtual ~OverrunCounter() = default;
  // Those seen since the last call. It never waits for the device.
  virtual uint64_t take() = 0;
};

// A port as the configuration names it.
struct Selector {
  // Which of several ports is meant if `device` is empty. By link, an active port comes before one
  // that only has a link. If none has, `linked` finds nothing.
  enum class Choice : uint8_t { by_link, linked, by_name };

  std::string device;  // a name, a PCI address or a port GUID
  std::optional<uint8_t> port;
  Choice choice = Choice::by_link;
};

// A selector matches no port now, but may once a driver has loaded or a link has come up.
struct Absent : Error {
  using Error::Error;
};

class Provider : Pinned {
 public:
  virtual ~Provider() = default;
  // Which port a selector means, without claiming it. Both throw Error with cause and remedy.
  virtual Identity find(const Selector& selector) = 0;
  virtual std::unique_ptr<Hca> open(const Identity& port) = 0;
  // Null if the adapter has no such counter.
  virtual std::unique_ptr<OverrunCounter> count_overruns(const Identity& /*port*/) {
    return nullptr;
  }

  // For devices in software: before open(), with the interface that the port is for; then with all
  // interfaces, once those are to run; and then on every step of the control core.
  virtual void prepare(const config::InfinibandInterface& /*interface*/) {}
  virtual void follow(std::span<const config::InfinibandInterface> /*interfaces*/) {}
  virtual void step(Instant /*now*/) {}
};

}  // namespace ipoib::hca

#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "device/infiniband/hca.hpp"
#include "infiniband/soft/types.hpp"

namespace ipoib::hca::soft {

// The embedded fabric: devices soft0, soft1, ... and simple IPoIB hosts on one switch, with an SA.
// It must outlive every Hca that it opens. Any thread may call it; calls are serialised.
//
// A send takes effect as it is posted, and so does a packet from a host. What is sent to a host or
// to the SA waits for advance(). Nothing here reads a clock, so one thread and one seed always give
// the same run.
class Fabric : public Provider {
 public:
  explicit Fabric(const Options& options = {});
  ~Fabric() override;

  Identity find(const Selector& selector) override;
  std::unique_ptr<Hca> open(const Identity& port) override;
  std::unique_ptr<OverrunCounter> count_overruns(const Identity& port) override;

  // Runs the SA and the hosts. Call it every 10 ms or so, and whenever one of an Hca's descriptors
  // is readable: it stays so until then.
  void advance(Instant now);

  // Hosts. They answer ARP, neighbour solicitations and unfragmented pings.
  HostIndex add_host(const HostSpec& spec);
  // Changes its addresses, gateways and mode, but not its port. It announces the new ones.
  void readdress_host(HostIndex host, const HostSpec& spec);
  uint32_t host_count() const;
  HostStatus host(HostIndex host) const;
  // The link address that the host would use now for an address on its link.
  std::optional<IpoibAddress> host_neighbour(HostIndex host, const IpAddress& address);
  // The observer runs within advance(), and may call anything here but that and this.
  void observe_hosts(HostObserver observer);
  // Routes the packet, resolving the next hop first if need be. Hosts reach ports, not each other.
  void host_send(HostIndex host, Bytes ip_packet);
  // A gratuitous ARP request and an unsolicited neighbour advertisement.
  void host_announce(HostIndex host);
  void host_join(HostIndex host, const IpAddress& group);

  // Makes every port a full member, and replaces any partition of that P_Key.
  void add_partition(const PartitionSpec& spec);

  // Benchmarks. Polling the QP's receive CQ fills posted buffers from the source, at the poller's
  // expense. A source with no datagrams ends that.
  void generate(PortIndex port, Qpn qpn, const Source& source);
  // Rings made from now on are served only by advance() and by Steppers, so that posting and
  // polling cost no more than on an adapter.
  void serve_rings_in_steps();
  // A thread serves the rings of that QP's domain by calling this, for as
  // long as the domain lives. It delivers up to so many datagrams of each source, and says how
  // many.
  using Stepper = std::function<uint32_t(uint32_t count)>;
  Stepper stepper(PortIndex port, Qpn qpn);
  // Unicast IP for hosts, other than neighbour discovery, is checked, counted and discarded.
  void sink(std::optional<SinkOptions> options);
  std::vector<Sample> take_samples();
  // Of live QPs.
  QpCounts counts(PortIndex port, std::optional<Qpn> qpn = {}) const;

  // State and counters.
  PortStatus port_status(PortIndex port) const;
  std::vector<Qpn> qpns(PortIndex port, ibv_qp_type type = IBV_QPT_UD) const;
  Resources resources(PortIndex port) const;
  // The port's JoinState bits at the SA.
  uint8_t join_state(PortIndex port, const Gid& mgid) const;
  bool has_group(const Gid& mgid) const;
  size_t group_count() const;
  SaCounts sa_counts() const;
  uint64_t lost(Loss reason) const;
  // Breaches of the rules of verbs, and descriptions of the first few.
  uint64_t misuse_count() const;
  std::vector<std::string> misuses() const;

 private:
  friend class Faults;
  struct Parts;
  struct Turn;
  std::unique_ptr<Parts> parts_;
};

}  // namespace ipoib::hca::soft

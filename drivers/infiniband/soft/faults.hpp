#pragma once

#include "infiniband/soft/fabric.hpp"

namespace ipoib::hca::soft {

// What a test can do to the embedded fabric. No installed program links it.
class Faults {
 public:
  explicit Faults(Fabric& fabric) : fabric_(fabric) {}

  // Changes to hosts. None of them announces itself.
  void set_host_online(HostIndex host, bool online, Traps traps = Traps::sent);
  void change_host_lid(HostIndex host, Traps traps = Traps::sent);
  // Also a reboot: the host forgets its neighbours and connections, without a word.
  void change_host_qpn(HostIndex host);
  // A new GID, LID and QPN.
  void move_host(HostIndex host, Traps traps = Traps::sent);
  void set_host_refuses_connections(HostIndex host, bool refuses);
  // Sends a DREQ for each of its connections.
  void host_disconnect(HostIndex host);

  // Partitions.
  void remove_partition(Pkey pkey);
  // As under OpenSM, a port stays at least a limited member of the default partition.
  void set_membership(PortIndex port, Pkey pkey, Membership membership);
  // To another index of the port's table.
  void move_pkey(PortIndex port, Pkey pkey);

  // The subnet manager. While it is stopped, the switch goes on forwarding.
  void stop_sm();
  // Memberships and subscriptions are gone, and ports are told to register again.
  void restart_sm();
  // A restart at another LID.
  void move_sm();
  void set_sa_mood(SaMood mood);
  void set_multicast_lids(uint32_t count);
  void set_mad_faults(const MadFaults& faults);
  // It may change every MAD as it is sent, and may call nothing here.
  void tamper_with_mads(std::function<void(Mad&)> tamperer);
  // Reaches receive_mad() at once, whatever it holds.
  void inject_mad(PortIndex port, const ReceivedMad& mad);

  // Ports.
  void set_link(PortIndex port, bool up);
  void change_lid(PortIndex port, Traps traps = Traps::sent);
  // An Hca that was open when its device vanished stays dead.
  void set_device_present(PortIndex port, bool present);
  // The kernel's interface on this port goes down, and its leaves take our bits with them.
  void bounce_kernel_interface(PortIndex port, Pkey pkey, bool rejoins);
  void set_data_loss(uint8_t percent);

  // Queues. With no QPN, every QP of the port is meant.
  void fail_next_send(PortIndex port);
  void break_qps(PortIndex port, std::optional<Qpn> qpn = {});
  // Breaks the CQs that those QPs use.
  void break_cqs(PortIndex port, std::optional<Qpn> qpn = {});
  // Sends are accepted, but neither leave nor complete until the QP is reset.
  void stick_completions(PortIndex port, std::optional<Qpn> qpn = {});
  // The peers of its RC QPs have no receive posted, and ask for Linux's RNR delay of 655 ms, so
  // many times in a row.
  void overrun_peers(PortIndex port, unsigned times = 1);
  // From now on its QPs enter ERR without raising LAST_WQE_REACHED.
  void withhold_last_wqe_events(PortIndex port);
  // Changing a QP's state or destroying it takes so long that `meanwhile` runs. Null ends that.
  void slow_qp_commands(PortIndex port, std::function<void()> meanwhile);
  // Skips the key checks; with a route, it has a GRH. False if the QP could not take it.
  bool inject(PortIndex port, Qpn qpn, const Datagram& datagram, std::optional<Route> route = {});

 private:
  using Turn = Fabric::Turn;

  Fabric& fabric_;
};

class FaultyFabric final : public Fabric, public Faults {
 public:
  explicit FaultyFabric(const Options& options = {})
      : Fabric(options), Faults(static_cast<Fabric&>(*this)) {}
};

}  // namespace ipoib::hca::soft

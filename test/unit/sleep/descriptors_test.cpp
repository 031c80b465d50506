// The queues whose descriptors come from the kernel, or from a vhost back end.
#include <net/if.h>
#include <netpacket/packet.h>

#include "built_in.hpp"
#include "sleeper.hpp"
#include "support/host_tap.hpp"
#include "support/pool_test.hpp"
#include "unit/port/frames.hpp"
#include "unit/port/network_namespace.hpp"
#include "unit/port/vhost_peer.hpp"
#include "xdp/xdp_program.hpp"

namespace ipoib {
namespace {

// The kernel itself sends nothing here: IPv6 is off, and no interface has an address.
class KernelQueues : public PoolTest {
 protected:
  void SetUp() override {
    if (!ns) GTEST_SKIP() << "may not make a network namespace: try unshare -rn";
    ns.run("echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6");
  }

  void open_veth(bool share) {
    ns.run(
        fmt::format("ip link add nic address {} type veth peer name far; ip link set nic up; ip "
                    "link set far up",
                    shared_mac));
    port = make_ethernet_port({.device = "nic", .share = share});
    port->add_interface(0);
    port->start(std::array{context()});
  }

  static void send_by(const char* interface) {
    const FileDescriptor sender(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
    // The queueing discipline of an interface that has just come up may still discard it.
    const int yes = 1;
    setsockopt(sender.get(), SOL_PACKET, PACKET_QDISC_BYPASS, &yes, sizeof yes);
    const sockaddr_ll to{.sll_family = AF_PACKET, .sll_ifindex = int(if_nametoindex(interface))};
    const ByteVector frame = frame_for("10.0.0.1");
    EXPECT_EQ(sendto(sender.get(), frame.data(), frame.size(), 0,
                     reinterpret_cast<const sockaddr*>(&to), sizeof to),
              ssize_t(frame.size()))
        << error_text();
  }

  NetworkNamespace ns;
  std::unique_ptr<EthernetPort> port;
};

class TapQueues : public KernelQueues {
 protected:
  void SetUp() override {
    if (access("/dev/net/tun", R_OK | W_OK) != 0) GTEST_SKIP() << "may not open /dev/net/tun";
    KernelQueues::SetUp();
    if (IsSkipped()) return;
    host = make_port_and_tap({.name = "host0", .mac = shared_mac, .path = HostPath::tap});
    host->start(std::array{context()});
    ns.run("ip link set host0 up");
  }

  std::unique_ptr<HostPort> host;
};

TEST_F(TapQueues, EndASleep) {
  Sleeper(host->queue(0)).expect_woken_each_time_by([] { send_by("host0"); });
}

// Its descriptor has an error for ever.
TEST_F(TapQueues, OneThatWasDeletedDoesNot) {
  ns.run("ip link delete host0");
  Sleeper sleeper(host->queue(0));
  Sleep& sleep = sleeper.arm();
  const Instant start = Clock::now();
  EXPECT_FALSE(sleep.wait());
  EXPECT_GE(Clock::now() - start, Sleep::longest_between_polls);
}

TEST_F(KernelQueues, APacketSocketEndsASleep) {
  open_veth(/*share=*/false);
  Sleeper(port->queue(0)).expect_woken_each_time_by([] { send_by("far"); });
}

TEST_F(KernelQueues, APacketSocketDoesSoAfterItsInterfaceWasDown) {
  open_veth(/*share=*/false);
  ns.run("ip link set nic down; ip link set nic up");
  Sleeper sleeper(port->queue(0));
  sleeper.settle();
  // An error that stayed would shorten every sleep.
  Sleep& sleep = sleeper.arm();
  EXPECT_FALSE(sleep.wait());
  EXPECT_EQ(sleep.limit(), Sleep::longest);
  sleeper.expect_woken_only_by([] { send_by("far"); });
}

TEST_F(KernelQueues, AnXdpSocketEndsASleep) {
  try {
    const XdpProgram trial;
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(error_text(EPERM)) == std::string_view::npos) throw;
    GTEST_SKIP() << error.what();
  }
  open_veth(/*share=*/true);
  port->shared_nic()->program().set_route(IpPrefix::parse("10.0.0.0/8").value(), true);
  port->shared_nic()->program().set_enabled(true);
  Sleeper(port->queue(0)).expect_woken_each_time_by([] { send_by("far"); });
}

class VirtioQueues : public PoolTest {
 protected:
  VirtioQueues() : PoolTest(8191) {}
};

TEST_F(VirtioQueues, EachEndsTheSleepOfItsOwnWorker) {
  constexpr uint16_t count = 2;
  VhostPeer peer(count);
  VirtioDevice device(peer.back_end(), {.mac = shared_mac, .workers = count});
  device.start(std::vector(count, context()));
  peer.await(device, pool());
  for (uint16_t queue = 0; queue < count; ++queue) {
    Sleeper sleeper(device.queue(queue));
    sleeper.settle();
    sleeper.expect_woken_each_time_by(
        [&] { EXPECT_TRUE(peer.send(queue, {}, Flow{}.packet(0, 0, 0, TcpHeader::ack))); });
  }
}

}  // namespace
}  // namespace ipoib

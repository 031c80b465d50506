// The log has a line for each change of state, and none for a retry.
#include "engine/site_test.hpp"

namespace ipoib {
namespace {

struct Outage {
  const char* name;
  void (*begin)(Site&);
  void (*end)(Site&);
};

void PrintTo(const Outage& outage, std::ostream* stream) { *stream << outage.name; }

void restore_partition(Site& site) { site.fabric.add_partition({}); }
void restore_sa(Site& site) { site.fabric.set_sa_mood(soft::SaMood::answering); }

// clang-format off
const std::array outages{
    Outage{"Cable", [](Site& site) { site.fabric.set_link(0, false); },
                    [](Site& site) { site.fabric.set_link(0, true); }},
    Outage{"Device", [](Site& site) { site.fabric.set_device_present(0, false); },
                     [](Site& site) { site.fabric.set_device_present(0, true); }},
    Outage{"SubnetManager", [](Site& site) { site.fabric.stop_sm(); },
                            [](Site& site) { site.fabric.move_sm(); }},
    Outage{"BusySa", [](Site& site) { site.fabric.set_sa_mood(soft::SaMood::busy); }, restore_sa},
    Outage{"UnknownPort",
           [](Site& site) { site.fabric.set_sa_mood(soft::SaMood::unaware_of_ports); }, restore_sa},
    Outage{"Pkey",
           [](Site& site) { site.fabric.set_membership(0, Site::storage, soft::Membership::none); },
           [](Site& site) { site.fabric.set_membership(0, Site::storage, soft::Membership::full); }},
    Outage{"BroadcastGroup",
           [](Site& site) { site.fabric.add_partition({.has_broadcast_group = false}); },
           restore_partition},
    Outage{"Rate", [](Site& site) { site.fabric.add_partition({.rate = 17}); }, restore_partition},
    Outage{"MulticastLids",
           [](Site& site) { site.fabric.set_multicast_lids(0); site.fabric.restart_sm(); },
           [](Site& site) { site.fabric.set_multicast_lids(999); }},
    Outage{"Peer", [](Site& site) { site.fabric.set_host_online(0, false); },
                   [](Site& site) { site.fabric.set_host_online(0, true); }},
    Outage{"Connections",
           [](Site& site) { site.fabric.set_host_refuses_connections(0, true);
                            site.fabric.host_disconnect(0); },
           [](Site& site) { site.fabric.set_host_refuses_connections(0, false); }},
};
// clang-format on

class QuietLog : public SiteTest, public testing::WithParamInterface<Outage> {
 protected:
  // With a packet each way every second, which is what makes the engine try again.
  static void wait_out(Site& site, Duration duration) {
    for (Duration waited{}; waited < duration; waited += 1s) {
      site.ethernet.send(udp(Site::station(), site.address_of(0)));
      site.fabric.host_send(0, udp(site.address_of(0), Site::station()));
      site.run(1s);
    }
  }
};

TEST_P(QuietLog, StartingWaitingAndRecoveringTakeFewLines) {
  Site& site = running({.connected = true, .with_storage = true}, 1);
  const size_t at_start = site.log.size();
  GetParam().begin(site);
  wait_out(site, 20min);
  const size_t half_way = site.log.size();
  EXPECT_GT(half_way, at_start) << "the fault went unmentioned";
  wait_out(site, 20min);
  // Reminders come ever more rarely: at most one for each cause on each interface, by now.
  EXPECT_LE(site.log.size() - half_way, 4U);
  GetParam().end(site);
  wait_out(site, 1min);
  EXPECT_TRUE(site.is_up() && site.is_up("storage") && site.is_reached_by(0));
  EXPECT_LE(site.log.size(), 36U);
  RecordProperty("lines", int(site.log.size()));
}

INSTANTIATE_TEST_SUITE_P(Operator, QuietLog, testing::ValuesIn(outages),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace ipoib

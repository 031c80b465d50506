// Seeded mixes of every fault, and fabrics of many peers.
//
// IPOIB_SEEDS=FIRST:COUNT chooses the seeds. The default is 1:200.
#include <malloc.h>

#include <ctime>
#include <random>

#include "config/config.hpp"
#include "engine/site_test.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib {
namespace {

class Storm {
 public:
  explicit Storm(uint64_t seed) : random_(seed), site_(options(seed)) {
    for (soft::HostIndex host = 0; host < hosts; ++host) {
      site_.add_host({.pkey = host < 4 ? default_pkey : Site::storage, .connected_mode = host < 2});
    }
  }

  // Returns what went wrong, with the story of it.
  std::string weather() {
    if (one_in(4)) strike();
    site_.fabric.set_device_present(0, true);
    site_.start_gateway();
    for (unsigned faults = 1 + pick(12); faults > 0; --faults) {
      for (unsigned rounds = pick(30); rounds > 0; --rounds) send_traffic();
      strike();
    }
    for (unsigned rounds = pick(30); rounds > 0; --rounds) send_traffic();
    calm();
    check_convergence();
    const std::string drops = site_.report("drops") + "\n" + site_.report("connections");
    site_.stop_gateway();
    check_memberships();
    if (site_.violations.empty()) return {};
    std::string story = drops + "\n";
    for (const std::string& line : site_.log) story += line + "\n";
    for (const std::string& line : site_.violations) story += "WRONG: " + line + "\n";
    return story;
  }

 private:
  static constexpr soft::HostIndex hosts = 6;

  unsigned pick(unsigned count) { return random_() % count; }
  bool one_in(unsigned count) { return pick(count) == 0; }

  Site::Options options(uint64_t seed) {
    Site::Options chosen{.workers = 1 + pick(3), .connected = one_in(2), .with_storage = true};
    chosen.fabric.seed = seed;
    chosen.fabric.host_backlog_bytes = size_t{1} << 18;
    chosen.fabric.share_solicited_node_mlids = one_in(2);
    has_rings_ = !one_in(8);
    chosen.fabric.ports = {{.requires_grh = one_in(4),
                            .kernel_owns_sa_reports = one_in(4),
                            .has_rings = has_rings_,
                            .cqe_size = one_in(2) ? 64U : 128U,
                            .reorders_receives = one_in(2)}};
    chosen.fabric0_keys =
        fmt::format("inline_size = {}\n", one_in(2) ? 0 : pick(config::max_inline_size + 1));
    connected_ = chosen.connected;
    workers_ = chosen.workers;
    return chosen;
  }

  void send_traffic() {
    const Family family = one_in(2) ? Family::ipv4 : Family::ipv6;
    const soft::HostIndex host = pick(hosts);
    const IpAddress own = site_.address_of(host, family);
    const size_t size = one_in(4) ? 64 + pick(connected_ ? 8900 : 1400) : 64;
    site_.ethernet.send(
        udp(Site::station(family), one_in(8) ? own.plus(500 + pick(9)) : own, size));
    const IpAddress to = one_in(3) ? site_.address_of(pick(hosts), family) : Site::station(family);
    site_.fabric.host_send(host, udp(own, to, std::min<size_t>(size, 2000)));
    site_.run(Site::step * (1 + pick(8)));
  }

  void strike() {
    soft::FaultyFabric& fabric = site_.fabric;
    const soft::HostIndex host = pick(hosts);
    const soft::Traps traps = one_in(2) ? soft::Traps::sent : soft::Traps::withheld;
    const bool yes = one_in(2);
    using Fault = std::pair<std::string_view, std::function<void()>>;
    const std::array faults{
        Fault{"SM stops",
              [&] {
                fabric.stop_sm();
                sm_stopped_ = true;
              }},
        Fault{"SM restarts", [&] { yes ? fabric.restart_sm() : fabric.move_sm(); }},
        Fault{"SA's mood", [&] { fabric.set_sa_mood(soft::SaMood(pick(4))); }},
        Fault{"MAD faults",
              [&] {
                fabric.set_mad_faults({uint8_t(pick(60)), uint8_t(pick(40)), {}, pick(900) * 1ms});
              }},
        Fault{"multicast LIDs",
              [&] {
                fabric.set_multicast_lids(yes ? fabric.group_count() : 999);
                lacked_lids_ |= yes;
              }},
        Fault{"data loss", [&] { fabric.set_data_loss(pick(40)); }},
        Fault{"cable", [&] { fabric.set_link(0, yes); }},
        Fault{"device", [&] { fabric.set_device_present(0, yes); }},
        Fault{"our LID", [&] { fabric.change_lid(0, traps); }},
        Fault{"send fails", [&] { fabric.fail_next_send(0); }},
        Fault{"QPs break", [&] { fabric.break_qps(0); }},
        Fault{"CQs break", [&] { fabric.break_cqs(0); }},
        Fault{"completions stick", [&] { fabric.stick_completions(0); }},
        Fault{"membership",
              [&] { fabric.set_membership(0, Site::storage, soft::Membership(pick(3))); }},
        Fault{"P_Key moves", [&] { fabric.move_pkey(0, yes ? Site::storage : default_pkey); }},
        Fault{"kernel bounces", [&] { fabric.bounce_kernel_interface(0, default_pkey, yes); }},
        Fault{"host's LID", [&] { fabric.change_host_lid(host, traps); }},
        Fault{"host reboots", [&] { fabric.change_host_qpn(host); }},
        Fault{"host moves", [&] { fabric.move_host(host, traps); }},
        Fault{"host's cable", [&] { fabric.set_host_online(host, yes, traps); }},
        Fault{"host announces", [&] { fabric.host_announce(host); }},
        Fault{"host refuses", [&] { fabric.set_host_refuses_connections(host, yes); }},
        Fault{"host disconnects", [&] { fabric.host_disconnect(host); }},
        Fault{"buffers run out", [&] { toggle_hoard(); }},
        Fault{"we restart", [&] { restart(); }}};
    const auto& [name, cause] = faults.at(pick(faults.size()));
    log::info("FAULT {} (host {}, {})", name, host, yes);
    cause();
  }

  void toggle_hoard() {
    if (!hoard_.empty() || !site_.is_running()) return return_hoard();
    while (rte_mbuf* buffer = rte_pktmbuf_alloc(site_.pool())) hoard_.push_back(buffer);
  }

  void return_hoard() {
    rte_pktmbuf_free_bulk(hoard_.data(), hoard_.size());
    hoard_.clear();
  }

  // A daemon does not start without its device.
  void restart() {
    if (!site_.is_running()) return;
    return_hoard();
    site_.stop_gateway();
    site_.fabric.set_device_present(0, true);
    site_.start_gateway();
  }

  void calm() {
    soft::FaultyFabric& fabric = site_.fabric;
    log::info("CALM");
    return_hoard();
    fabric.set_mad_faults({});
    fabric.set_data_loss(0);
    fabric.set_multicast_lids(999);
    fabric.set_sa_mood(soft::SaMood::answering);
    if (sm_stopped_) fabric.restart_sm();
    fabric.set_device_present(0, true);
    fabric.set_link(0, true);
    fabric.set_membership(0, Site::storage, soft::Membership::full);
    for (soft::HostIndex host = 0; host < hosts; ++host) {
      fabric.set_host_online(host, true);
      fabric.set_host_refuses_connections(host, false);
    }
  }

  void expect(bool holds, std::string_view failure) {
    if (!holds) site_.violations.emplace_back(failure);
  }

  void check_convergence() {
    const auto all_talk = [this] {
      bool all = true;
      for (soft::HostIndex host = 0; host < hosts; ++host) all &= site_.talks_with(host);
      return all;
    };
    const auto jumbos_cross = [this] {
      return site_.reaches(0, Family::ipv4, 9000) && site_.reaches(1, Family::ipv6, 9000);
    };
    expect(site_.within(15s, all_talk), "some host is still cut off");
    expect(!connected_ || site_.within(20s, jumbos_cross), "some host has no connection");
    // A join that was refused again and again is repeated only after 16 s.
    for (const Pkey pkey : {default_pkey, Site::storage}) {
      expect(site_.within(lacked_lids_ ? 17s : 10s, [&] { return site_.admits_newcomer(pkey); }),
             "a new host is not heard");
    }
    const auto is_full_member = [this] {
      return (site_.fabric.join_state(0, broadcast_mgid(default_pkey)) & join_state::full) != 0;
    };
    expect(site_.within(10s, is_full_member), "the kernel's leave was not made good");
    site_.run(3s);  // for the last of the delayed MADs
    // A host whose connection request was lost repeats it only after 6.4 s, as Linux does.
    expect(site_.within(connected_ ? 8s : 2s, all_talk), "it did not stay converged");

    expect(site_.queues() == (has_rings_ ? "direct" : "verbs") &&
               (site_.fabric.counts(0).on_rings != 0) == has_rings_,
           "the port has the wrong queues");

    const soft::Resources held = site_.fabric.resources(0);
    expect(site_.fabric.qpns(0).size() == size_t{2} * workers_, "UD QPs leaked");
    expect(held.posted_receives == size_t{workers_} * (connected_ ? 64 + 8 : 64),
           "a receive ring shrank");
    const size_t records = occurrences(site_.report("paths") + site_.report("groups"), "\"sl\"");
    expect(held.address_handles <= records, "address handles leaked");
  }

  // Bits 2 and 4 are ours alone.
  void check_memberships() {
    site_.run(100ms);
    for (const Pkey pkey : {default_pkey, Site::storage}) {
      expect(site_.fabric.join_state(0, broadcast_mgid(pkey)) == join_state::full,
             "our exit left a membership, or took the kernel's");
    }
  }

  std::mt19937_64 random_;
  bool connected_ = false;
  bool has_rings_ = true;
  unsigned workers_ = 1;
  bool sm_stopped_ = false;
  bool lacked_lids_ = false;
  Site site_;
  std::vector<rte_mbuf*> hoard_;
};

TEST(Simulation, ConvergesAfterAnyMixOfFaults) {
  const char* chosen = std::getenv("IPOIB_SEEDS");
  const std::string seeds = chosen != nullptr ? chosen : "1:200";
  const uint64_t first = std::stoull(seeds);
  const uint64_t count = std::stoull(seeds.substr(seeds.find(':') + 1));
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const std::string story = Storm(seed).weather();
    EXPECT_TRUE(story.empty()) << story << "Repeat it with IPOIB_SEEDS=" << seed << ":1";
  }
}

size_t heap_bytes() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

class Crowd : public SiteTest, public testing::WithParamInterface<uint32_t> {};

// Each host keeps trying, as applications do, and the SA drops what it cannot serve.
TEST_P(Crowd, AllResolveAtThePaceOfTheSa) {
  const uint32_t peers = GetParam();
  Site& site =
      running({.fabric = {.share_solicited_node_mlids = true, .sa_queries_per_second = 1000},
               .full_size = true},
              1);
  while (site.fabric.host_count() < peers) site.add_host();
  const uint64_t queries = site.fabric.sa_counts().path_queries;
  const Instant start = site.now();
  const std::clock_t processor_time = std::clock();
  uint64_t attempts = 0;

  const Duration limit = 10s + peers * 1ms;
  const uint32_t each_step = peers / (9s / Site::step);
  std::vector<bool> heard(peers);
  uint32_t silent = peers;
  for (uint32_t next = 0; silent > 0 && site.now() - start < limit; site.run(Site::step)) {
    for (const auto& arrival : std::exchange(site.at_ethernet, {})) {
      const auto host = load<uint32_t>(&arrival.ip[28]);
      silent -= uint32_t(!heard[host]);
      heard[host] = true;
    }
    for (uint32_t i = 0; i < each_step; ++i, next = (next + 1) % peers) {
      if (heard[next]) continue;
      ++attempts;
      site.fabric.host_send(next, udp(site.address_of(next), Site::station(), 64, next));
    }
    ASSERT_TRUE(site.reaches(0)) << "a live flow lost a packet";
    std::erase_if(site.at_ethernet, [](const auto& arrival) { return arrival.ip.size() != 64; });
  }
  EXPECT_EQ(silent, 0U);
  EXPECT_LE(site.fabric.sa_counts().path_queries - queries, peers);
  EXPECT_TRUE(site.reaches(peers - 1));
  const std::clock_t milliseconds = (std::clock() - processor_time) * 1000 / CLOCKS_PER_SEC;
  const size_t heap = heap_bytes();
  site.stop_gateway();
  fmt::print("{} peers: {} s of virtual time, {} attempts, {} ms of CPU, {} KB of heap\n", peers,
             (site.now() - start) / 1s, attempts, milliseconds, (heap - heap_bytes()) / 1024);
  site.start_gateway();
}

INSTANTIATE_TEST_SUITE_P(Simulation, Crowd, testing::Values(16'384, 49'000));

}  // namespace
}  // namespace ipoib

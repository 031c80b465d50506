#include <sys/wait.h>

#include <cstdio>
#include <sstream>

#include "base/version.hpp"
#include "ctl/render.hpp"
#include "ctl/status_text.hpp"
#include "served.hpp"

namespace ipoib::api {
namespace {

std::string rendered(std::string_view json) { return ctl::render(Json::parse(json), "rows"); }

TEST(Render, AlignsTheUnionOfKeys) {
  EXPECT_EQ(rendered(R"([{"name":"é","mtu":2044,"via":["a","b"]},
                         {"name":"uplink0","mtu":68,"via":[],"up":true},
                         {"name":"x","mtu":null}])"),
            "NAME      MTU  VIA  UP\n"
            "é        2044  a,b  -\n"
            "uplink0    68  -    true\n"
            "x           -  -    -\n");
}

TEST(Render, PutsProblemsUnderTheTable) {
  EXPECT_EQ(rendered(R"([{"name":"a","problem":"no cable"},{"name":"b","problem":null}])"),
            "NAME\na\nb\na: no cable\n");
}

TEST(Render, ShowsAnObjectAsLinesThenTables) {
  EXPECT_EQ(rendered(R"({"ports":[{"id":1}],"version":"1.0","cores":[1,2],"faults":[]})"),
            "version: 1.0\ncores: 1,2\n\nports:\nID\n 1\n\nno faults\n");
  EXPECT_EQ(rendered("[]"), "no rows\n");
}

TEST(Render, EscapesControlCharacters) {
  EXPECT_EQ(rendered(R"([{"a\n":"\u001b[2J\u009b","problem":"\r"}])"),
            "A\\x0a\n\\x1b[2J\\x9b\n\\x1b[2J\\x9b: \\x0d\n");
}

TEST(Render, KeepsItsColumnsFromPageToPage) {
  ctl::ListingRenderer renderer("rows");
  const auto page = [&](const char* json) { return renderer.add("", Json::parse(json)); };
  EXPECT_EQ(page(R"([{"name":"fabric0","lid":1}])"), "NAME     LID\nfabric0    1\n");
  EXPECT_EQ(page(R"([{"name":"a","lid":2}])"), "a          2\n");
  EXPECT_EQ(page(R"([{"name":"b","mac":"m"}])"), "\nNAME     LID  MAC\nb          -  m\n");
}

TEST(Render, LeavesOutOnlyAnEmptyTableOfExceptions) {
  ctl::ListingRenderer renderer("rows", "faults");
  EXPECT_EQ(renderer.add("ports", Json::array()), "no ports\n");
  EXPECT_EQ(renderer.add("faults", Json::array()), "");
  EXPECT_EQ(renderer.add("faults", Json::parse(R"([{"id":1}])")), "\nfaults:\nID\n 1\n");
}

TEST(Render, PutsUnitsInTheCellsAndLeavesOutEmptyColumns) {
  EXPECT_EQ(rendered(R"([{"vrf":null,"age_seconds":200,"gbps":2.5,"rx_mbps":0.012,"pps":999970}])"),
            "       AGE      RATE  RX_BITS    RATE\n"
            "3 min 20 s  2.5 Gb/s  12 kb/s  1 Mpps\n");
}

Json status_with(const std::vector<const char*>& interfaces) {
  Json status = Json::parse(R"({"version":"1.0","uptime_seconds":90000,"workers":7,
    "stuck_worker":null,"draining":false,"interfaces":[],"detours":[],
    "infiniband_ports":[{"port":"mlx5_0/1","guid":"0x0002c90300a00001","state":"active","lid":2,
      "sm_lid":1,"mtu":4096,"gbps":100.0,"queues":"direct","sa":"answering","sa_requests":9}]})");
  for (const char* interface : interfaces) status["interfaces"].push_back(Json::parse(interface));
  return status;
}

constexpr const char* plain_partition = R"({"name":"fabric0","device":"mlx5_0/1","pkey":"0x7fff",
  "mode":"datagram","state":"up","mtu":2044,"host":"tap","rx_packets":2,"tx_packets":26,
  "addresses":["192.0.2.1/24"],"problem":null})";

TEST(Status, ReadsAsASummary) {
  EXPECT_EQ(ctl::status_text(status_with({plain_partition})),
            R"(dpdk-ipoib 1.0 has run for 1 d 1 h, with 7 workers.

INTERFACE  STATE   MTU  RX_PACKETS  TX_PACKETS  HOST  LINK
fabric0    up     2044           2          26  tap   mlx5_0/1, P_Key 0x7fff, datagram

INTERFACE  ADDRESSES
fabric0    192.0.2.1/24

PORT      STATE       RATE   MTU  LID  SM_LID  SA         QUEUES  GUID
mlx5_0/1  active  100 Gb/s  4096    2       1  answering  direct  0x0002c90300a00001
)");
}

TEST(Status, FitsAHundredColumnsAndKeepsTheirOrderWhateverItShows) {
  const std::string address = "2001:db8:1111:2222:3333:4444:5555:6666/128";
  Json status = status_with({plain_partition, R"({"name":"fifteen-letters","vrf":"tenant-of-15-ch",
    "device":"the bond of 0000:3b:00.0, 0000:3b:00.1, 0000:5e:00.0, 0000:5e:00.1","vlan":4094,
    "state":"down","mtu":65520,"host":"virtio-user","rx_packets":18446744073709551615,
    "tx_packets":9999999999})"});
  status["interfaces"][1]["addresses"] = std::vector(20, address);
  status["interfaces"][1]["problem"] = std::string(150, 'x') + " `run this`";
  status["infiniband_ports"][0]["port"] = std::string(63, 'p') + "/1";
  status["infiniband_ports"][0]["state"] = "no subnet manager";
  status["detours"] = {{{"reason", "netfilter"}, {"setting", std::string(300, 'y')}}};
  const std::string text = ctl::status_text(status);
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 100U) << text;
  for (const char* part :
       {"18.45 E  9999999999", "0000:5e:00.1", "and 4 more", "`run this`",
        "INTERFACE        VRF              ADDRESSES", "0x0002c90300a00001", address.c_str()}) {
    EXPECT_TRUE(text.find(part) != std::string::npos) << part << " is not in\n" << text;
  }
}

class Ctl : public Served {
 protected:
  // The exit status, and both outputs.
  using Outcome = std::pair<int, std::string>;

  Outcome run(const std::string& arguments) {
    return serve_during([&] {
      FILE* pipe = popen(fmt::format("'{}' 2>&1 {}", CTL_PROGRAM, arguments).c_str(), "r");
      std::string output(8192, '\0');
      output.resize(fread(output.data(), 1, output.size(), pipe));
      const int status = pclose(pipe);
      return Outcome{WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
    });
  }
};

TEST_F(Ctl, TakesOptionsOnEitherSideOfTheCommand) {
  const Outcome json{0, Json::parse(R"([{"arguments":["",""]}])").dump(2) + '\n'};
  EXPECT_EQ(run("--json --socket " + path + " neighbours"), json);
  EXPECT_EQ(run("neighbors --json --socket=" + path), json);
  EXPECT_TRUE(mentions(run("status --json --socket " + path).second, R"("command": "status")"));
}

TEST_F(Ctl, PassesOnAListingsFilters) {
  EXPECT_EQ(run("neighbours 10.0.0.0/8 --interface ib0 --socket " + path),
            Outcome(0, "ARGUMENTS\n10.0.0.0/8,ib0\n"));
  EXPECT_EQ(run("routes 0 --socket " + path), Outcome(0, "no routes\n"));
  EXPECT_EQ(run("routes 3000 --socket " + path + " | wc -l"), Outcome(0, "3001\n"));
}

TEST_F(Ctl, HelpAndVersionNeedNoDaemon) {
  EXPECT_EQ(run("--version"), Outcome(0, "dpdk-ipoib-ctl " IPOIB_VERSION "\n"));
  const auto [status, help] = run("--help");
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(mentions(help, "connections"));
}

TEST_F(Ctl, FailsWithOneLine) {
  const auto expect_failure = [&](const std::string& arguments, int wanted, const char* words) {
    const auto [status, output] = run(arguments);
    EXPECT_EQ(status, wanted) << arguments;
    EXPECT_TRUE(mentions(output, words));
    EXPECT_EQ(std::ranges::count(output, '\n'), 1) << output;
  };
  expect_failure("status --socket " + folder + "/absent", 1, "start dpdk-ipoib");
  expect_failure("paths --socket " + path, 1, "no command paths");
  expect_failure("status --json --socket " + path + " >/dev/full", 1, "cannot write");
  expect_failure("--socket " + path, 2, "command is required");
  expect_failure("dance --socket " + path, 2, "dance");
  expect_failure("stauts", 2, "did you mean 'status'?");
  expect_failure("--json neigh", 2, "did you mean 'neighbours'?");
  expect_failure("neighbours flsh", 2, "did you mean 'flush'?");
  expect_failure("routes --interfase ib0", 2, "did you mean '--interface'?");
  expect_failure("status paths --socket " + path, 2, "paths");
}

}  // namespace
}  // namespace ipoib::api

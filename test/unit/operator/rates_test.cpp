#include "ctl/rates.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace ipoib::ctl {
namespace {

api::Json counters_at(int seconds, int packets, const char* interface = "a") {
  return api::Json::parse(fmt::format(
      R"({{"nanoseconds": {0}000000000, "uptime_seconds": {0}, "draining": false,
           "interfaces": [{{"name": "{2}", "state": "up", "rx_packets": {1}, "rx_bytes": {1}000,
                            "tx_packets": 5, "tx_bytes": 5, "problem": null}}],
           "workers": [{{"worker": 0, "lcore": 3, "packets": {1}, "bursts": {0}00,
                         "idle_nanoseconds": {3}}}],
           "drops": [{{"reason": "{2}", "packets": {0}}}]}})",
      seconds, packets, interface, seconds * 750'000'000LL));
}

TEST(Rates, AreOfTheIntervalAlone) {
  EXPECT_EQ(rates_between(counters_at(10, 1000), counters_at(12, 4000)), api::Json::parse(R"({
    "uptime_seconds": 12, "draining": false,
    "interfaces": [{"name": "a", "state": "up", "rx_pps": 1500, "rx_mbps": 12.0, "tx_pps": 0,
                    "tx_mbps": 0.0, "problem": null}],
    "workers": [{"worker": 0, "lcore": 3, "pps": 1500, "packets_per_burst": 15.0,
                 "busy_percent": 25.0}],
    "drops": [{"reason": "a", "pps": 1.0, "packets": 12}]})"));
}

TEST(Rates, SurviveARestartAndNewRows) {
  EXPECT_EQ(rates_between(counters_at(10, 9000), counters_at(12, 20))["interfaces"][0]["rx_pps"],
            10);
  const api::Json rates = rates_between(counters_at(10, 1), counters_at(12, 9000, "b"));
  EXPECT_FALSE(rates["interfaces"][0].contains("rx_pps"));
  EXPECT_EQ(rates["drops"][0]["pps"], 6);
}

}  // namespace
}  // namespace ipoib::ctl

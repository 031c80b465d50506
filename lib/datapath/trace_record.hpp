#pragma once

#include <array>
#include <optional>
#include <span>

#include "datapath/detour_plan.hpp"
#include "datapath/fib_entry.hpp"
#include "linux/netfilter/tuple.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// What the forwarder did with one packet.
struct TraceRecord {
  struct Step {
    enum class Kind : uint8_t {
      stage,         // the application's passed it
      route,         // target, for address
      rule,          // name
      next_hop,      // address on interface, and its hop
      fragmented,    // to fit hop
      sent,          // by interface, to hop
      detoured,      // for detour; interface is the one whose setting it is
      returned,      // from a detour that began on interface
      leased,        // and translated
      awaits_linux,  // held, as its flow is moving to or from a lease
      renewed,       // it was the copy that renews a lease
      delivered,     // to the host
      taken,         // by the control core
      held,          // until address on interface is resolved
      answered,      // the steps after it are the answer's
      reported,      // by an ICMP error
      dropped,       // reason
    };

    struct IpRule {
      uint32_t place;
      uint32_t priority;
      uint32_t table;  // or 0
    };

    Kind kind{};
    InterfaceId interface = 0;
    Drop reason{};
    DetourReason detour{};
    FibEntry target;
    NextHop hop;
    IpAddress address;
    std::optional<IpRule> ip_rule;  // that decided a route
    netfilter::Tuple translated;
    std::array<char, 64> name{};  // ends in a NUL
  };

  // With too many, the last stands for the rest.
  void add(const Step& step) noexcept {
    if (count == steps.size()) --count;
    steps[count++] = step;
  }
  std::span<const Step> taken() const noexcept { return std::span(steps).first(count); }

  InterfaceId in = 0;
  bool from_host = false;
  uint32_t kind = 0;  // a PacketKind
  uint32_t length = 0;
  std::array<uint8_t, 128> head{};  // as it arrived
  size_t count = 0;
  std::array<Step, 16> steps;
};

}  // namespace ipoib

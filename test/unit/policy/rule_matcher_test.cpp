#include "datapath/policy/rule_matcher.hpp"

#include <random>
#include <thread>

#include "base/error.hpp"
#include "support/pool_test.hpp"

namespace ipoib::policy {
namespace {

using config::Action;
using config::Rule;
using Octets = std::vector<uint8_t>;

const std::array<std::string, 3> interface_names{"a", "b", "c"};

// What a packet is, whatever it looks like.
struct Facts {
  InterfaceId in = 0;
  Exit out = 1;
  IpAddress source = IpAddress::v4(0x0a000001);
  IpAddress destination = IpAddress::v4(0x0a000002);
  uint8_t protocol = ip_protocol::udp;
  uint16_t source_port = 1;
  uint16_t port = 2;
  std::string payload;
};

struct Disguise {
  size_t option_words = 0;  // of 8 bytes: IPv4 options, or IPv6 destination options
  size_t tcp_option_words = 0;
  std::optional<size_t> fragment_offset;
  size_t options_in_fragment = 0;  // IPv6: words of options after the fragment header
};

Octets transport_header(const Facts& facts, const Disguise& disguise) {
  Octets header;
  if (facts.protocol == ip_protocol::tcp) {
    header.resize(sizeof(TcpHeader) + 4 * disguise.tcp_option_words, 'k');
    header[offsetof(TcpHeader, data_offset)] = header.size() / 4 << 4;
  } else if (facts.protocol != ip_protocol::gre) {
    header.resize(facts.protocol == ip_protocol::sctp ? 12 : 8, 'k');
  }
  if (has_ports(facts.protocol))
    store(header.data(), std::array<Be16, 2>{facts.source_port, facts.port});
  return header;
}

Octets encode(const Facts& facts, const Disguise& disguise = {}) {
  Octets packet(ip_header_size(facts.source.family()));
  const auto add = [&](Bytes more) { packet.insert(packet.end(), more.begin(), more.end()); };
  write_ip_header(packet, {facts.source, facts.destination, facts.protocol});
  const size_t offset = disguise.fragment_offset.value_or(0);
  if (facts.source.is_v4()) {
    add(Octets(std::min<size_t>(disguise.option_words, 5) * 8, 1));
    packet[0] = 0x40 | packet.size() / 4;
    if (disguise.fragment_offset) store(&packet[6], Be16(Ipv4Header::more_fragments | offset / 8));
  } else {
    size_t next_header = offsetof(Ipv6Header, next_header);
    const auto extend = [&](uint8_t type, size_t words, uint16_t third_and_fourth) {
      if (words == 0) return;
      packet[next_header] = type;
      next_header = packet.size();
      add(Octets(8 * words));
      store(&packet[next_header], std::array<uint8_t, 2>{facts.protocol, uint8_t(words - 1)});
      store(&packet[next_header + 2], Be16(third_and_fourth));
    };
    extend(ip_protocol::destination_options, disguise.option_words, 0);
    extend(ip_protocol::fragment, disguise.fragment_offset ? 1 : 0, offset | 1);
    extend(ip_protocol::destination_options, disguise.options_in_fragment, 0);
  }
  if (offset == 0) add(transport_header(facts, disguise));
  add({reinterpret_cast<const uint8_t*>(facts.payload.data()), facts.payload.size()});
  return packet;
}

// The manual's meaning of a rule, with nothing clever.
bool matches(const Rule& rule, const Facts& facts) {
  const auto any = [](const auto& list, const auto& holds) {
    return list.empty() || std::ranges::any_of(list, holds);
  };
  const auto is = [](auto wanted) { return [wanted](const auto& one) { return one == wanted; }; };
  const auto holds = [](const IpAddress& address) {
    return [address](const IpPrefix& prefix) { return prefix.contains(address); };
  };
  const auto spans = [&](uint16_t port) {
    return [&facts, port](config::PortRange range) {
      return has_ports(facts.protocol) && range.first <= port && port <= range.last;
    };
  };
  const config::Match& match = rule.match;
  const std::string out(facts.out < max_interfaces ? interface_names[facts.out]
                                                   : config::Match::host);
  return any(match.in, is(interface_names[facts.in])) && any(match.out, is(out)) &&
         any(match.from, holds(facts.source)) && any(match.to, holds(facts.destination)) &&
         any(match.protocols, is(facts.protocol)) && any(match.ports, spans(facts.port)) &&
         any(match.source_ports, spans(facts.source_port)) &&
         any(rule.payloads, [&](const std::string& pattern) {
           return pattern[0] == '^' ? facts.payload.starts_with(pattern.substr(1))
                                    : facts.payload.find(pattern) != std::string::npos;
         });
}

// From few values, so that rules overlap and packets meet their edges.
class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  size_t below(size_t limit) { return random_() % limit; }

  Rule rule(size_t index) {
    Rule rule{.name = std::to_string(index),
              .action = pick({Action::accept, Action::drop, Action::count})};
    config::Match& match = rule.match;
    fill(match.in, [&] { return interface_names[below(2)]; });
    fill(match.out,
         [&] { return pick<std::string>({"a", "b", std::string(config::Match::host)}); });
    fill(match.from, [&] { return prefix(); });
    fill(match.to, [&] { return prefix(); });
    fill(match.protocols, [&] { return protocol(); });
    fill(match.ports, [&] { return range(); });
    fill(match.source_ports, [&] { return range(); });
    fill(rule.payloads, [&] { return pick<std::string>({"red", "green", "^blue", "^k", "kk"}); });
    return rule;
  }

  Facts facts(Family family, InterfaceId in) {
    Facts facts{in,
                pick<Exit>({0, 1, 2, host_exit(0)}),
                address(family),
                address(family),
                protocol(),
                port(),
                port()};
    for (size_t words = below(4); words > 0; --words) {
      facts.payload +=
          pick<std::string>({"red", "gre", "en", "blue", std::string(below(200), '.')});
    }
    return facts;
  }

  Disguise disguise() {
    if (below(2) == 0) return {};
    Disguise disguise{pick<size_t>({0, 1, 5, 30}), below(11)};
    if (below(3) == 0) disguise.fragment_offset = 0;
    disguise.options_in_fragment = below(3);
    return disguise;
  }

 private:
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  void fill(auto& list, const auto& make) {
    for (size_t count = below(3) == 0 ? 1 + below(2) : 0; count > 0; --count)
      list.push_back(make());
  }
  uint8_t protocol() {
    using namespace ip_protocol;
    return pick({tcp, udp, tcp, udp, sctp, icmp, gre});
  }
  uint16_t port() { return pick<uint16_t>({0, 22, 255, 256, 1023, 1024, 65535}); }
  config::PortRange range() {
    const std::pair<uint16_t, uint16_t> ends = std::minmax({port(), port()});
    return {ends.first, ends.second};
  }
  IpAddress address(Family family) {
    if (family == Family::ipv4) return IpAddress::v4(0x0a000000 | (random_() & 0x80018001));
    IpAddress address{{0x20, 0x01}};
    for (const size_t at : {3, 8, 15}) address.bytes[at] = below(2);
    return address;
  }
  IpPrefix prefix() {
    if (below(2) == 0)
      return IpPrefix{address(Family::ipv4), pick<uint8_t>({0, 1, 16, 17, 32})}.network();
    return IpPrefix{address(Family::ipv6), pick<uint8_t>({0, 31, 32, 72, 128})}.network();
  }

  std::mt19937 random_;
};

struct Court {
  explicit Court(std::vector<Rule> rules, size_t most_nodes = Classifier::most_trie_nodes)
      : set(std::move(rules), most_nodes), match(set, *reader, {}) {
    RuleMatcher::Sides sides{};
    for (size_t id = 0; id < interface_names.size(); ++id) {
      sides[link_exit(id)] = set.side_of(interface_names[id]);
      sides[host_exit(id)] = host_side;
    }
    match.set_sides(sides);
  }

  RuleSet set;
  std::unique_ptr<HeaderReader> reader = std::make_unique<HeaderReader>();
  RuleMatcher match;
};

class Rules : public PoolTest {
 protected:
  // In buffers of `piece` bytes, after a first one of at least 128.
  rte_mbuf* mbuf_of(Bytes bytes, InterfaceId in, size_t piece = 4096) {
    rte_mbuf* packet = nullptr;
    for (size_t size = std::max<size_t>(piece, 128); packet == nullptr || !bytes.empty();
         size = piece) {
      rte_mbuf* part = make_packet(bytes.first(std::min(size, bytes.size())), pool());
      bytes = bytes.subspan(part->pkt_len);
      if (packet == nullptr) {
        packet = part;
      } else {
        rte_pktmbuf_chain(packet, part);
      }
    }
    packet->port = in;
    packet->packet_type = *data_of(packet) >> 4 == 4 ? kind_ipv4 : kind_ipv6;
    return packet;
  }

  std::optional<Drop> verdict(Court& court, Bytes bytes) {
    rte_mbuf* packet = mbuf_of(bytes, 0);
    PacketBurst burst;
    burst.add(PacketBurst::Entry::of(packet, 1, {}));
    Feature::Outcome outcome;
    const PacketMask refused = court.match.apply(burst, burst.all(), outcome);
    rte_pktmbuf_free(packet);
    return refused != 0 ? std::optional(outcome.reasons[0]) : std::nullopt;
  }

  static Facts tcp_to(uint16_t port, Family family) {
    Facts facts{.protocol = ip_protocol::tcp, .port = port, .payload = std::string(64, '.')};
    if (family == Family::ipv6) facts.source = facts.destination = IpAddress{{0x20, 0x01}};
    return facts;
  }
  static Rule for_port(uint16_t port, Action action) {
    return {.name = "port",
            .match = {.protocols = {ip_protocol::tcp}, .ports = {{port, port}}},
            .action = action};
  }
};

// The parameter is the most nodes that tries may have. With none, bit vectors take their place.
class EitherClassifier : public Rules, public testing::WithParamInterface<size_t> {};
INSTANTIATE_TEST_SUITE_P(Rules, EitherClassifier, testing::Values(SIZE_MAX, 0));

TEST_P(EitherClassifier, AgreesWithAPlainMatcher) {
  size_t most_lists = 0;
  std::array<uint64_t, 3> hits_by_action{};
  for (unsigned seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    std::vector<Rule> rules(seed % 10 == 0 ? 80 : 1 + dice.below(12));
    for (size_t i = 0; i < rules.size(); ++i) rules[i] = dice.rule(i);
    Court court(rules, GetParam());
    most_lists = std::max(most_lists, court.set.of(Family::ipv4).lists);
    std::vector<uint64_t> hits(rules.size());
    std::vector<Facts> flows;

    for (unsigned round = 0; round < 16; ++round) {
      // A burst is all for links or all for the host, but mixes interfaces and IP versions.
      std::array<PacketBurst, 2> bursts;
      bursts[1].for_host = true;
      std::array<PacketMask, 2> expected{};
      for (size_t left = 1 + dice.below(burst_capacity); left != 0; --left) {
        const auto in = InterfaceId(dice.below(3));
        // Half repeat an earlier flow, and so meet the cache.
        flows.push_back(flows.empty() || dice.below(2) == 0 ? dice.facts(Family(dice.below(2)), in)
                                                            : flows[dice.below(flows.size())]);
        Facts facts = flows.back();
        facts.in = in;
        rte_mbuf* packet =
            mbuf_of(encode(facts, dice.disguise()), in, round % 4 < 2 ? 4096 : 7 + dice.below(40));
        const size_t side = facts.out / max_interfaces;
        const PacketMask place = only_packet(bursts.at(side).count);
        bursts.at(side).add(PacketBurst::Entry::of(packet, InterfaceId(facts.out), {}));
        for (size_t rule = 0; rule < rules.size(); ++rule) {
          if (!matches(rules[rule], facts)) continue;
          ++hits[rule];
          ++hits_by_action.at(size_t(rules[rule].action));
          if (rules[rule].action == Action::drop) expected.at(side) |= place;
          if (rules[rule].action != Action::count) break;
        }
      }
      for (size_t side = 0; side < bursts.size(); ++side) {
        PacketBurst& burst = bursts.at(side);
        Feature::Outcome outcome;
        EXPECT_EQ(court.match.apply(burst, burst.all(), outcome), expected.at(side));
        rte_pktmbuf_free_bulk(burst.mbufs.data(), burst.count);
      }
    }
    for (size_t rule = 0; rule < rules.size(); ++rule) {
      EXPECT_EQ(court.match.tally_of(rule).packets.value(), hits[rule]) << "rule " << rule;
    }
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
  EXPECT_GT(most_lists, 16U) << "no seed needed a second rte_acl table";
  EXPECT_GT(std::ranges::min(hits_by_action), 500U);
}

TEST_F(Rules, HeadersCannotBeHiddenInFragments) {
  Court court({for_port(22, Action::drop)});
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const Facts allowed = tcp_to(80, family);
    const Octets first = encode(allowed, {.tcp_option_words = 2, .fragment_offset = 0});
    EXPECT_EQ(verdict(court, first), std::nullopt);
    const size_t headers = first.size() - allowed.payload.size();
    for (size_t size = ip_header_size(family); size < headers; ++size) {
      EXPECT_EQ(verdict(court, Bytes(first).first(size)), Drop::hidden_headers) << size;
    }
    EXPECT_EQ(verdict(court, encode(allowed, {.fragment_offset = 8})), Drop::hidden_headers);
    EXPECT_EQ(verdict(court, encode(allowed, {.fragment_offset = 64})), std::nullopt);
  }
  // Options would push the ports to where a later fragment may lie.
  const Facts six = tcp_to(80, Family::ipv6);
  EXPECT_EQ(verdict(court, encode(six, {.fragment_offset = 56})), Drop::hidden_headers);
  EXPECT_EQ(verdict(court, encode(six, {.fragment_offset = 0, .options_in_fragment = 7})),
            Drop::hidden_headers);
}

TEST_F(Rules, ARoutingHeaderCannotHideTheDestination) {
  Court court({for_port(22, Action::drop)});
  Octets packet = encode(tcp_to(80, Family::ipv6), {.option_words = 3});
  packet[offsetof(Ipv6Header, next_header)] = ip_protocol::routing;
  EXPECT_EQ(verdict(court, packet), std::nullopt);
  packet[sizeof(Ipv6Header) + 3] = 1;  // segments left
  EXPECT_EQ(verdict(court, packet), Drop::hidden_headers);
}

TEST_F(Rules, LaterFragmentsShareTheFateOfTheFirst) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    Court court({for_port(80, Action::accept), {.name = "rest", .action = Action::drop}});
    Facts later = tcp_to(0, family);
    if (family == Family::ipv6)
      later.protocol = ip_protocol::gre;  // hosts ignore it, so it may lie
    const Octets second = encode(later, {.fragment_offset = 1232});
    EXPECT_EQ(verdict(court, second), Drop::rule) << "with no first fragment it has no port";
    EXPECT_EQ(verdict(court, encode(tcp_to(80, family), {.fragment_offset = 0})), std::nullopt);
    EXPECT_EQ(verdict(court, second), std::nullopt);
    EXPECT_EQ(verdict(court, encode(tcp_to(22, family), {.fragment_offset = 0})), Drop::rule);
    EXPECT_EQ(verdict(court, second), Drop::rule);
  }
}

TEST_F(Rules, PatternsSeeBytesAndNotLines) {
  Court court(
      {{.name = "r", .payloads = {R"(SECRET.[0-9]{4})", R"(\x00\xff$)"}, .action = Action::drop}});
  EXPECT_EQ(verdict(court, encode({.payload = "a SECRET\n1234 b"})), Drop::rule);
  EXPECT_EQ(verdict(court, encode({.payload = "a SECRET-123 b"})), std::nullopt);
  EXPECT_EQ(verdict(court, encode({.payload = {'a', '\0', '\xff'}})), Drop::rule);
  EXPECT_EQ(verdict(court, encode({})), std::nullopt);
}

TEST_F(Rules, TooManyThatOverlapAreRefusedByName) {
  std::vector<Rule> rules;
  rules.reserve(Classifier::most_lists);
  for (uint16_t i = 0; i < Classifier::most_lists; ++i) {
    rules.push_back({fmt::format("r{}", i), {.ports = {{0, i}}}, {}, Action::count});
  }
  try {
    RuleSet::check(rules);
    ADD_FAILURE() << "accepted";
  } catch (const Error& error) {
    EXPECT_TRUE(std::string_view(error.what()).starts_with("rule 'r63'")) << error.what();
  }
}

// Both sets are too large for tries.
TEST_F(Rules, AtTheLimitsStillMatch) {
  std::mt19937 random(1);
  const auto any_host = [&] {
    IpAddress address{{0x20, 0x01}};
    for (uint8_t& byte : std::span(address.bytes).subspan(2)) byte = random();
    return IpPrefix::host(address);
  };
  const auto any_ports = [&] {
    const auto first = uint16_t(random() % 60'000);
    return config::PortRange{first, uint16_t(first + random() % 5000)};
  };
  const auto expect_right = [&](const std::vector<Rule>& rules) {
    Court court(rules);
    for (size_t index = 0; index < rules.size(); index += 499) {
      const config::Match& match = rules[index].match;
      Facts facts{.source = match.from.empty() ? any_host().address : match.from.back().address,
                  .destination = any_host().address,
                  .source_port = match.source_ports[0].first,
                  .port = match.ports[0].last};
      const auto first =
          std::ranges::find_if(rules, [&](const Rule& one) { return matches(one, facts); });
      const Counter& hits = court.match.tally_of(first - rules.begin()).packets;
      const uint64_t before = hits.value();
      EXPECT_EQ(verdict(court, encode(facts)), Drop::rule);
      EXPECT_EQ(hits.value(), before + 1) << "rule " << index;
    }
  };
  std::vector<Rule> rules(config::max_rules, {.action = Action::drop});
  for (Rule& rule : rules) rule.match = {.ports = {any_ports()}, .source_ports = {any_ports()}};
  expect_right(rules);
  for (Rule& rule : rules) {
    rule.match.from.resize(config::max_rule_combinations / config::max_rules);
    std::ranges::generate(rule.match.from, any_host);
  }
  expect_right(rules);
}

TEST(RateLimits, HoldAcrossThreads) {
  for (const config::Rate rate :
       {config::Rate{1000, false}, {1'000'000, false}, {800'000'000, true}}) {
    RateLimit limit(rate);
    std::atomic<uint64_t> passed = 0;
    std::atomic<int64_t> offered = 0;
    // Three million packets of 100 bytes in one virtual second.
    const auto offer = [&] {
      RateLimit::Credit credit = 0;
      for (int64_t n = 0; (n = offered++) < 3'000'000;)
        passed += limit.take(credit, 100, Instant(1h) + n * 1000ns / 3) ? 1 : 0;
    };
    std::array threads{std::thread(offer), std::thread(offer), std::thread(offer)};
    for (std::thread& thread : threads) thread.join();
    const double allowed = 1.1 * double(rate.is_bits ? rate.per_second / 800 : rate.per_second);
    EXPECT_NEAR(double(passed), allowed, allowed / 100);
  }
}

}  // namespace
}  // namespace ipoib::policy

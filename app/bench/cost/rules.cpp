#include "bench/cost/rules.hpp"

#include <random>

#include "base/error.hpp"

namespace ipoib::bench::cost {
namespace {

void fill_at_random(MutableBytes bytes, std::mt19937_64& random) {
  for (size_t at = 0; at + sizeof(uint64_t) <= bytes.size(); at += sizeof(uint64_t)) {
    store(&bytes[at], uint64_t{random()});
  }
}

config::Rule header_rule(const Workload& workload, uint32_t number, std::mt19937& random) {
  const Workload::Flow& flow = workload.flows()[random() % workload.flows().size()];
  const auto around = [&](const IpAddress& address) {
    return IpPrefix{address, uint8_t(address.bit_count() - random() % 9)}.network();
  };
  config::Rule rule{.name = fmt::format("header-{}", number)};
  config::Match& match = rule.match;
  match.in = {Workload::infiniband_name(workload.link_of(flow.peer))};
  match.from = {around(workload.peer_of(flow))};
  match.to = {around(workload.remote_of(flow))};
  if (number % 2 == 1) {
    match.in = {Workload::ethernet_name(workload.link_of(workload.router_of(flow.route)))};
    std::swap(match.from, match.to);
  }
  match.protocols = {ip_protocol::udp};
  match.ports = {{Workload::port, Workload::port}};
  if (number % 4 < 2) return rule;
  rule.action = config::Action::drop;
  if (random() % 2 == 0) match.protocols = {ip_protocol::tcp};
  const auto first = uint16_t(Workload::port + 1 + random() % 30'000);
  match.ports = {{first, uint16_t(first + (random() % 4 == 0 ? random() % 1000 : 0))}};
  return rule;
}

struct Witness final : Stage {
  static constexpr size_t enough = 8192;

  explicit Witness(size_t payload_bytes) : size(payload_bytes) { payloads.reserve(enough); }

  uint32_t process(unsigned /*worker*/, Burst packets) noexcept override {
    for (const rte_mbuf* packet : packets) {
      if (payloads.size() < enough && packet->nb_segs == 1) {
        payloads.emplace_back(first_segment(packet).last(size));
      }
    }
    has_enough.store(payloads.size() == enough);
    return 0;
  }

  size_t size;
  std::vector<Bytes> payloads;
  std::atomic<bool> has_enough{false};
};

}  // namespace

std::vector<std::string> literals(uint32_t count) {
  std::mt19937 random(2);
  std::vector<std::string> words(count);
  for (std::string& word : words) {
    word.resize(8 + random() % 9);
    std::ranges::generate(word, [&] { return char('a' + random() % 26); });
  }
  return words;
}

std::vector<config::Rule> rules_for(const Workload& workload) {
  std::vector<config::Rule> rules;
  for (const std::string& word : literals(workload.shape().payloads)) {
    rules.push_back({word, {}, {word}, config::Action::drop});
  }
  std::mt19937 random(3);
  for (uint32_t number = 0; number < workload.shape().rules; ++number) {
    rules.push_back(header_rule(workload, number, random));
  }
  return rules;
}

void fill_buffers_at_random(Gateway& gateway) {
  std::mt19937_64 random(4);
  const auto fill = [](rte_mempool* /*pool*/, void* source, void* object, unsigned /*index*/) {
    const auto* buffer = static_cast<rte_mbuf*>(object);
    fill_at_random({static_cast<uint8_t*>(buffer->buf_addr), buffer->buf_len},
                   *static_cast<std::mt19937_64*>(source));
  };
  for (rte_mempool* pool : gateway.engine().context().pools().all()) {
    rte_mempool_obj_iter(pool, fill, &random);
  }
}

std::vector<Bytes> payloads_in_transit(Gateway& gateway, const Workload& workload) {
  Witness witness(workload.payload_bytes());
  gateway.workers().run_on(0, [&](Worker& worker) { worker.forwarder().set_stage(&witness); });
  const Instant end = Clock::now() + 60s;
  while (!witness.has_enough.load() && Clock::now() < end) gateway.step(1ms);
  gateway.workers().run_on(0, [](Worker& worker) { worker.forwarder().set_stage(nullptr); });
  if (!witness.has_enough.load()) throw Error("gave up waiting for packets to scan");
  return std::move(witness.payloads);
}

}  // namespace ipoib::bench::cost

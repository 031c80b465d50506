// What comes from this host: control requests, netlink, rulesets, frames, the file and saved state.
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/config.hpp"
#include "control/state/saved_state.hpp"
#include "device/buffers.hpp"
#include "linux/answer_settings.hpp"
#include "linux/inventory.hpp"
#include "linux/messages.hpp"
#include "linux/settings/ipsec_policies.hpp"
#include "linux/settings/traffic_control.hpp"
#include "linux/stacked_devices.hpp"
#include "linux/tap_neighbours.hpp"
#include "linux/tap_survey.hpp"
#include "manage/api/listing.hpp"
#include "manage/daemon/address_filter.hpp"
#include "netfilter_input.hpp"
#include "offload/gro.hpp"
#include "offload/gso.hpp"
#include "offload/partial_checksum.hpp"
#include "offload/sctp.hpp"
#include "support/start_eal.hpp"

namespace ipoib {
namespace {

// A line of the control socket, as the daemon reads it or as its client does.
void read_control_line(std::string_view line) {
  if (line.find("result") != std::string_view::npos) {
    std::istringstream reply{std::string(line)};
    api::ListingEncoder encoder(api::ListingEncoder::Style::indented);
    api::parse_listing(
        reply, [&](const std::string& table, const api::Json& rows) { encoder.add(table, rows); });
    return;
  }
  for (const std::string& argument : api::parse_request(line).arguments) {
    const AddressFilter filter(argument);
    const std::optional<IpPrefix> first = filter.seek(IpPrefix{});
    if (!first || filter.seek(*first) != first) std::abort();
  }
}

void read_netlink(Bytes bytes) {
  const std::vector<uint8_t> aligned(bytes.begin(), bytes.end());
  kernel::Mark::parse(std::string(bytes.begin(), bytes.end()));
  Bytes rest = aligned;
  while (const std::optional<kernel::Message> message = kernel::take_message(rest)) {
    kernel::parse_outcome(*message);
    kernel::parse_link(*message);
    kernel::parse_netdev(*message);
    kernel::parse_arp_sysctls(*message);
    kernel::parse_listed_neighbour(*message);
    kernel::parse_stacked_netdev(*message);
    kernel::parse_address(*message);
    kernel::parse_route(*message);
    kernel::parse_nexthop(*message);
    kernel::parse_netconf(*message);
    kernel::parse_ipsec_policy(*message);
    kernel::parse_qdisc(*message);
    kernel::parse_stacked_device(*message);
    if (const auto report = kernel::parse_rule(*message)) to_string(report->rule);
  }
}

// Cuts a frame from the host into packets, and joins those as if they had come from a wire.
void read_host_frame(Bytes bytes, bool in_mbufs) {
  static const bool started = start_eal();
  static rte_mempool* const pool =
      create_pool(255, standard_buffer_bytes, SOCKET_ID_ANY, 0).release();
  Drops drops;
  Gso gso({pool, &drops});
  std::vector<uint8_t> frame(bytes.begin(), bytes.end());
  if (in_mbufs && bytes.size() >= sizeof(VnetHeader)) {
    rte_mbuf* chain = make_packet(bytes.subspan(sizeof(VnetHeader)), pool);
    if (chain != nullptr) gso.begin(load<VnetHeader>(bytes.data()), chain);
  } else {
    gso.begin(frame);
  }
  while (!gso.is_empty()) {
    std::array<rte_mbuf*, burst_size> packets{};
    const Burst burst(packets.data(), gso.take(packets));
    for (rte_mbuf* packet : burst) {
      rte_pktmbuf_adj(packet, 14);
      packet->packet_type = *data_of(packet) >> 4 == 4 ? kind_ipv4 : kind_ipv6;
    }
    Gro gro(burst);
    for (Run run; gro.next(run);) continue;
    free_packets(burst);
  }
  if (!started || rte_mempool_in_use_count(pool) != 0) std::abort();
}

// What a packet socket and an AF_XDP socket make of a frame that has no VnetHeader.
void read_bare_frame(Bytes bytes) {
  std::vector<uint8_t> frame(bytes.begin(), bytes.end());
  const VnetHeader request = sctp_request_for(frame);
  finish_checksum_if_partial(frame);
  frame.insert(frame.begin(), sizeof request, 0);
  store(frame.data(), request);
  read_host_frame(frame, /*in_mbufs=*/false);
}

// Whatever it accepts must survive the next restart too.
void read_saved_state(std::string_view bytes) {
  log::set_sink([](log::Level, std::string_view) {});
  const std::optional<SavedState> state = parse_state(bytes);
  if (state && !parse_state(encode_state(*state))) std::abort();
}

}  // namespace
}  // namespace ipoib

// The first byte chooses the parser.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using namespace ipoib;
  if (size == 0) return -1;
  const Bytes bytes(data + 1, size - 1);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  switch (data[0] % 8) {
    case 0: read_control_line(text); break;
    case 1: read_netlink(bytes); break;
    case 2:
      for (const bool in_mbufs : {false, true}) read_host_frame(bytes, in_mbufs);
      if (bytes.size() > sizeof(VnetHeader)) read_bare_frame(bytes.subspan(sizeof(VnetHeader)));
      break;
    case 3: config::parse(text, "fuzzed.toml"); break;
    case 5: read_saved_state(text); break;
    case 6: netfilter::read_nfnetlink(bytes); break;
    case 7: netfilter::read_legacy(bytes); break;
    default: kernel::parse_igmp(text); kernel::parse_igmp6(text);
  }
  return 0;
} catch (const ipoib::Error&) {
  return 0;
}

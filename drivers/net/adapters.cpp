#include "net/adapters.hpp"

#include "config/config.hpp"
#include "hca/verbs/provider.hpp"
#include "wire/ip.hpp"

namespace ipoib::net {
namespace {

// The addresses that are left for the application. Host N has the Nth after each.
IpPrefix embedded_ipv4() { return {IpAddress::v4(0xc6120001), 15}; }
IpPrefix embedded_ipv6() {
  return {{{0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}, 64};
}

IpPrefix nth_host(const IpPrefix& own, hca::soft::HostIndex host) {
  return {own.address.plus(host + 1), own.length};
}

// 64 bytes of UDP, for the discard port.
std::vector<uint8_t> load_datagram(hca::soft::HostIndex host) {
  constexpr uint16_t udp_length = 64 - sizeof(Ipv4Header);
  constexpr uint16_t discard_port = 9;
  std::vector<uint8_t> bytes(sizeof(IpoibHeader) + sizeof(Ipv4Header) + udp_length);
  store(bytes.data(), IpoibHeader{uint16_t(EtherType::ipv4)});
  write_ip_header(MutableBytes(bytes).subspan(sizeof(IpoibHeader)),
                  {.source = nth_host(embedded_ipv4(), host).address,
                   .destination = embedded_ipv4().address,
                   .protocol = ip_protocol::udp,
                   .payload_length = udp_length});
  store(&bytes[bytes.size() - udp_length], UdpHeader{discard_port, discard_port, udp_length});
  return bytes;
}

}  // namespace

Adapters::Adapters(const Arguments& arguments) : load_(arguments.embedded_load) {
  if (!config::is_embedded_device(arguments.selector.device)) {
    provider_ = std::make_unique<hca::VerbsProvider>();
    return;
  }
  auto fabric =
      std::make_unique<hca::soft::Fabric>(hca::soft::Options{.share_solicited_node_mlids = true});
  embedded_ = fabric.get();
  provider_ = std::move(fabric);
  if (arguments.pkey != default_pkey) embedded_->add_partition({arguments.pkey});
  for (hca::soft::HostIndex host = 0; host < arguments.embedded_hosts; ++host) {
    embedded_->add_host({.pkey = arguments.pkey,
                         .ipv4 = nth_host(embedded_ipv4(), host),
                         .ipv6 = nth_host(embedded_ipv6(), host),
                         .ipv4_gateway = embedded_ipv4().address,
                         .ipv6_gateway = embedded_ipv6().address});
  }
  if (load_ == Load::sink) embedded_->sink(hca::soft::SinkOptions{});
}

void Adapters::advance(Instant now, const hca::Identity& port, const std::vector<Qpn>& qpns) {
  if (embedded_ == nullptr) return;
  embedded_->advance(now);
  if (load_ != Load::source || loaded_ == qpns) return;
  loaded_ = qpns;
  start_load(std::stoul(port.device.substr(std::string_view("soft").size())));
}

void Adapters::start_load(hca::soft::PortIndex port) {
  for (size_t queue = 0; queue < loaded_.size(); ++queue) {
    hca::soft::Source source;
    for (uint32_t host = queue; host < embedded_->host_count(); host += loaded_.size()) {
      const hca::soft::HostStatus status = embedded_->host(host);
      source.datagrams.push_back({load_datagram(host), status.lid, status.address.qpn});
    }
    embedded_->generate(port, loaded_[queue], source);
  }
}

}  // namespace ipoib::net

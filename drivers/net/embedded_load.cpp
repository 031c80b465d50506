#include "net/embedded_load.hpp"

#include "config/config.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::net {
namespace {

// 64 bytes of UDP, for the discard port.
std::vector<uint8_t> load_datagram(hca::soft::HostIndex host) {
  constexpr uint16_t udp_length = 64 - sizeof(Ipv4Header);
  constexpr uint16_t discard_port = 9;
  std::vector<uint8_t> bytes(sizeof(IpoibHeader) + sizeof(Ipv4Header) + udp_length);
  store(bytes.data(), IpoibHeader{uint16_t(EtherType::ipv4)});
  write_ip_header(MutableBytes(bytes).subspan(sizeof(IpoibHeader)),
                  {.source = embedded_ipv4().address.plus(host + 1),
                   .destination = embedded_ipv4().address,
                   .protocol = ip_protocol::udp,
                   .payload_length = udp_length});
  store(&bytes[bytes.size() - udp_length], UdpHeader{discard_port, discard_port, udp_length});
  return bytes;
}

}  // namespace

EmbeddedLoad::EmbeddedLoad(Adapters& adapters, Load load) : adapters_(adapters), load_(load) {
  if (load_ == Load::sink) adapters_.embedded().sink(hca::soft::SinkOptions{});
}

void EmbeddedLoad::aim_at(const hca::Identity& port, const std::vector<Qpn>& qpns) {
  if (load_ != Load::source || loaded_ == qpns) return;
  loaded_ = qpns;
  hca::soft::Fabric& fabric = adapters_.embedded();
  const hca::soft::PortIndex index =
      std::stoul(port.device.substr(std::string_view("soft").size()));
  for (size_t queue = 0; queue < loaded_.size(); ++queue) {
    hca::soft::Source source;
    for (uint32_t host = queue; host < fabric.host_count(); host += loaded_.size()) {
      const hca::soft::HostStatus status = fabric.host(host);
      source.datagrams.push_back({load_datagram(host), status.lid, status.address.qpn});
    }
    fabric.generate(index, loaded_[queue], source);
  }
}

}  // namespace ipoib::net

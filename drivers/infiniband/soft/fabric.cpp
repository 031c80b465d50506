// The fabric's normal operation and its counters. Fault injection is in faults.cpp.
#include "infiniband/soft/fabric.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "infiniband/soft/fabric_parts.hpp"
#include "infiniband/soft/generator.hpp"

namespace ipoib::hca::soft {
namespace {

// As the kernel does: a response by its TID, anything else to whoever has claimed it.
SoftHca* recipient(const Port& port, const MadHeader& header) {
  if (header.management_class == MadClass::communication_management) return port.cm_owner;
  if (header.method == MadMethod::report) return port.report_owner;
  const auto user = std::ranges::find(port.users, header.transaction >> 32, &SoftHca::agent);
  return is_response(header.method) && user != port.users.end() ? *user : nullptr;
}

void deliver(const Port& port, const MadPacket& packet) {
  const auto header = decode_mad_header(packet.bytes);
  const auto pkey_index = port.index_of(packet.pkey);
  if (!header || !pkey_index || !packet.pkey.matches(port.pkeys[*pkey_index])) return;
  ReceivedMad mad{{.lid = packet.slid, .sl = packet.sl, .pkey_index = *pkey_index}, packet.bytes};
  if (packet.has_grh || port.spec.requires_grh) mad.from.gid = packet.sgid;
  if (SoftHca* hca = recipient(port, *header)) hca->deliver(mad);
}

class PortOverruns final : public OverrunCounter {
 public:
  explicit PortOverruns(const Port& port) : port_(port), last_(port.overruns) {}

  uint64_t take() override {
    const uint64_t total = port_.overruns.load(std::memory_order_relaxed);
    return total - std::exchange(last_, total);
  }

 private:
  const Port& port_;
  uint64_t last_;
};

}  // namespace

Port& Fabric::Parts::port(PortIndex index) {
  if (index >= subnet.ports.size()) throw Error("the embedded fabric has no soft{}", index);
  return subnet.ports[index];
}

Qp& Fabric::Parts::qp(PortIndex index, Qpn qpn) {
  if (!port(index).qps.contains(qpn)) throw Error("soft{} has no QP {}", index, qpn);
  return *port(index).qps.at(qpn);
}

HostIndex Fabric::Parts::checked(HostIndex host) const {
  if (host >= subnet.hosts.size()) throw Error("the embedded fabric has no host {}", host);
  return host;
}

void Fabric::Parts::route(const MadPacket& packet) {
  if (packet.dlid == subnet.sm_lid) {
    sa.receive(packet);
  } else if (const Port* to = subnet.port_at(packet.dlid)) {
    deliver(*to, packet);
  } else if (const auto host = subnet.host_at(packet.dlid)) {
    hosts.connections().receive(*host, packet);
  }
}

void Fabric::Parts::for_qps(PortIndex index, std::optional<Qpn> qpn,
                            const std::function<void(Qp&)>& act) {
  for (const auto& [number, qp] : port(index).qps) {
    if (qpn.value_or(number) == number) act(*qp);
  }
}

Fabric::Fabric(const Options& options) : parts_(std::make_unique<Parts>(options)) {
  for (const PartitionSpec& partition : options.partitions) add_partition(partition);
}

Fabric::~Fabric() = default;

Identity Fabric::find(const Selector& selector) {
  const Turn turn(*this);
  for (const Port& port : turn->subnet.ports) {
    Identity identity = identity_of(port);
    if (!selector.device.empty() && selector.device != identity.device &&
        selector.device != to_string(identity.port_guid)) {
      continue;
    }
    if (selector.port.value_or(1) != 1) throw Error("{} has only port 1", identity.device);
    if (!port.present) throw Absent("{} has vanished", identity.device);
    return identity;
  }
  throw Error("no device \"{}\": the embedded fabric has soft0 to soft{}", selector.device,
              int(turn->subnet.ports.size()) - 1);
}

std::unique_ptr<Hca> Fabric::open(const Identity& port) {
  const Turn turn(*this);
  const Guid guid = find({port.device, port.port}).port_guid;
  Port& found = *std::ranges::find(turn->subnet.ports, Gid::of(guid), &Port::gid);
  return std::make_unique<SoftHca>(turn->subnet, found, turn->network);
}

std::unique_ptr<OverrunCounter> Fabric::count_overruns(const Identity& port) {
  const Turn turn(*this);
  return std::make_unique<PortOverruns>(
      *std::ranges::find(turn->subnet.ports, Gid::of(port.port_guid), &Port::gid));
}

void Fabric::advance(Instant now) {
  const Turn turn(*this);
  turn->subnet.clock.store(std::max(now, turn->subnet.now()), std::memory_order_relaxed);
  for (const Port& port : turn->subnet.ports) {
    for (SoftHca* user : port.users) {
      user->note_work_done();
      if (turn->subnet.is_stepped) user->step();
    }
  }
  const auto route_mads = [&] {
    while (const auto packet = turn->network.next_arrival()) turn->route(*packet);
  };
  turn->sa.advance();
  // Joins come first, or a restarted daemon would miss the solicitations that its packets cause.
  route_mads();
  turn->hosts.advance();
  route_mads();
}

HostIndex Fabric::add_host(const HostSpec& spec) { return Turn(*this)->hosts.add(spec); }

void Fabric::readdress_host(HostIndex host, const HostSpec& spec) {
  const Turn turn(*this);
  turn->hosts.readdress(turn->checked(host), spec);
}

uint32_t Fabric::host_count() const { return uint32_t(Turn(*this)->subnet.hosts.size()); }

HostStatus Fabric::host(HostIndex host) const {
  const Turn turn(*this);
  return turn->hosts.status(turn->checked(host));
}

std::optional<IpoibAddress> Fabric::host_neighbour(HostIndex host, const IpAddress& address) {
  const Turn turn(*this);
  return turn->hosts.neighbours().lookup(turn->checked(host), address);
}

void Fabric::observe_hosts(HostObserver observer) {
  Turn(*this)->hosts.observe(std::move(observer));
}

void Fabric::host_send(HostIndex host, Bytes ip_packet) {
  const Turn turn(*this);
  turn->hosts.send(turn->checked(host), ip_packet);
}

void Fabric::host_announce(HostIndex host) {
  const Turn turn(*this);
  turn->hosts.neighbours().announce(turn->checked(host));
}

void Fabric::host_join(HostIndex host, const IpAddress& group) {
  const Turn turn(*this);
  if (!group.is_multicast()) throw Error("{} is not a multicast address", group);
  turn->hosts.join(turn->checked(host), group);
}

void Fabric::generate(PortIndex port, Qpn qpn, const Source& source) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  set_source(turn->qp(port, qpn), source);
}

void Fabric::serve_rings_in_steps() { Turn(*this)->subnet.is_stepped = true; }

Fabric::Stepper Fabric::stepper(PortIndex port, Qpn qpn) {
  return [&domain = Turn(*this)->qp(port, qpn).domain](uint32_t count) {
    return step_domain(domain, count);
  };
}

void Fabric::sink(std::optional<SinkOptions> options) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  turn->subnet.sample_one_in = options ? std::max(options->sample_one_in, 1U) : 0;
  if (options) turn->subnet.samples.emplace(options->sample_bytes);
}

std::vector<Sample> Fabric::take_samples() {
  const Turn turn(*this);
  std::vector<Sample> samples;
  if (!turn->subnet.samples) return samples;
  turn->subnet.samples->drain([&](const FrameQueue::Label& label, Bytes frame) {
    samples.push_back({label.host, label.envelope.source, {frame.begin(), frame.end()}});
  });
  return samples;
}

QpCounts Fabric::counts(PortIndex port, std::optional<Qpn> qpn) const {
  QpCounts total;
  Turn(*this)->for_qps(port, qpn, [&](const Qp& qp) {
    total.generated += qp.generated.value();
    total.sunk += qp.sunk.value();
    total.on_rings += qp.ring ? 1 : 0;
    total.max_inline_data = std::max(total.max_inline_data, qp.cap.max_inline_data);
  });
  return total;
}

PortStatus Fabric::port_status(PortIndex port) const {
  const Turn turn(*this);
  return status_of(turn->subnet, turn->port(port));
}

std::vector<Qpn> Fabric::qpns(PortIndex port, ibv_qp_type type) const {
  std::vector<Qpn> numbers;
  Turn(*this)->for_qps(port, {}, [&](const Qp& qp) {
    if (qp.qp_type == type) numbers.push_back(qp.qpn());
  });
  return numbers;
}

Resources Fabric::resources(PortIndex port) const {
  const Turn turn(*this);
  Resources total;
  for (SoftHca* user : turn->port(port).users) user->add_resources(total);
  for (const auto& [mgid, qps] : turn->port(port).attachments) total.attachments += qps.size();
  for (const auto& [mgid, group] : turn->subnet.groups) {
    if (group.join_states[port] != 0) ++total.memberships;
  }
  return total;
}

uint8_t Fabric::join_state(PortIndex port, const Gid& mgid) const {
  const Turn turn(*this);
  const Group* group = turn->subnet.group(mgid);
  return group == nullptr ? 0 : group->join_states[turn->port(port).index];
}

bool Fabric::has_group(const Gid& mgid) const { return Turn(*this)->subnet.groups.contains(mgid); }

size_t Fabric::group_count() const { return Turn(*this)->subnet.groups.size(); }

SaCounts Fabric::sa_counts() const { return Turn(*this)->sa.counts(); }

uint64_t Fabric::lost(Loss reason) const { return parts_->subnet.losses.at(size_t(reason)); }

uint64_t Fabric::misuse_count() const { return parts_->subnet.misuses.count(); }

std::vector<std::string> Fabric::misuses() const { return parts_->subnet.misuses.texts(); }

}  // namespace ipoib::hca::soft

// The format: a line of JSON, then the tables that it gives as [offset, rows]. Their rows are wire
// structs, since JSON for 49,000 neighbours would take longer than a whole restart may.
//
// Other releases read it. A new key may be added, as optional. Any other change is a new version.
#include "control/state/saved_state.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "protocol/wire/link_codec.hpp"

namespace ipoib {
namespace {

using StateJson = nlohmann::json;
using SavedGroup = fabric::SavedGroups::Joined;
using neighbour::SavedNeighbour;

constexpr unsigned state_version = 1;

void require_valid(bool holds, std::string_view what) {
  if (!holds) throw Error("{} is invalid", what);
}

// get() would also convert a floating-point number, however large.
template <typename Number>
Number read_number(const StateJson& json) {
  return Number(json.get_ref<const StateJson::number_unsigned_t&>());
}

Be32 to_milliseconds(Duration duration) {
  return uint32_t(std::clamp<int64_t>(duration / 1ms, 0, UINT32_MAX));
}
Duration from_milliseconds(uint32_t count) { return count * 1ms; }

// As the SA sends it.
template <typename Record, size_t Size>
struct RecordRow {
  static constexpr size_t offset_in_mad = 56;

  static RecordRow of(const Record& record) {
    return load<RecordRow>(&encode(SaMessage{.record = record})[offset_in_mad]);
  }
  Record read() const {
    static const Mad empty = encode(SaMessage{.record = Record{}});
    Mad mad = empty;
    store(&mad[offset_in_mad], bytes);
    return std::get<Record>(decode_sa(mad).value_or(SaMessage{.record = Record{}}).record);
  }

  std::array<uint8_t, Size> bytes;
};
using PathRow = RecordRow<PathRecord, 64>;

struct GroupRow {
  using MemberRow = RecordRow<McMemberRecord, 52>;
  static constexpr uint8_t as_full_member = 1, as_non_member = 2, data = 1, solicitations = 2;

  static GroupRow of(const SavedGroup& group) {
    GroupRow row{MemberRow::of(group.record), group.own_bits};
    if (group.listens) {
      row.listens = group.listens == fabric::Membership::full ? as_full_member : as_non_member;
    }
    if (group.sends) row.sends = group.sends == fabric::Purpose::data ? data : solicitations;
    return row;
  }
  SavedGroup read() const {
    SavedGroup group{record.read(), own_bits};
    if (listens == as_full_member) group.listens = fabric::Membership::full;
    if (listens == as_non_member) group.listens = fabric::Membership::non_member;
    if (sends == data) group.sends = fabric::Purpose::data;
    if (sends == solicitations) group.sends = fabric::Purpose::solicitation;
    return group;
  }

  MemberRow record;
  uint8_t own_bits = 0;
  uint8_t listens = 0;
  uint8_t sends = 0;
};

template <LinkType Link>
struct NeighbourRow {
  static NeighbourRow of(const SavedNeighbour& saved) {
    NeighbourRow row{saved.ip, to_milliseconds(saved.since_heard),
                     to_milliseconds(saved.since_needed)};
    store_link_address(row.link.data(), saved.link);
    return row;
  }
  SavedNeighbour read() const {
    const LinkAddress address = load_link_address(link.data(), Link);
    require_valid(is_unicast(address), "a neighbour's link address");
    return {ip, address, from_milliseconds(since_heard), from_milliseconds(since_needed)};
  }

  IpAddress ip;
  Be32 since_heard;
  Be32 since_needed;
  std::array<uint8_t, link_address_size(LinkType::infiniband)> link{};
};

struct HostRow {
  static HostRow of(const services::SavedHost& host) { return {host.ip, uint8_t(host.is_gateway)}; }
  services::SavedHost read() const { return {ip, is_gateway != 0}; }

  IpAddress ip;
  uint8_t is_gateway = 0;
};

struct MembershipRow {
  using Membership = services::SavedQuerier::Membership;

  static MembershipRow of(const Membership& saved) {
    return {saved.group, saved.source, to_milliseconds(saved.left)};
  }
  Membership read() const { return {group, source, from_milliseconds(left)}; }

  IpAddress group;
  IpAddress source;
  Be32 left;
};

template <typename Address>
struct AddressRow {
  static AddressRow of(const Address& address) { return {address}; }
  Address read() const { return address; }

  Address address;
};

template <typename Row>
StateJson write_table(std::string& tables, const auto& items) {
  static_assert(alignof(Row) == 1);
  const size_t offset = tables.size();
  tables.resize(offset + items.size() * sizeof(Row));
  for (size_t i = 0; i < items.size(); ++i) {
    store(&tables[offset + i * sizeof(Row)], Row::of(items[i]));
  }
  return {offset, items.size()};
}

template <typename Row>
auto read_table(std::string_view tables, const StateJson& place) {
  const auto offset = read_number<size_t>(place.at(0));
  const auto rows = read_number<size_t>(place.at(1));
  require_valid(offset <= tables.size() && rows <= (tables.size() - offset) / sizeof(Row),
                "the size of a table");
  std::vector<decltype(Row().read())> items;
  items.reserve(rows);
  for (size_t i = 0; i < rows; ++i) {
    items.push_back(load<Row>(&tables[offset + i * sizeof(Row)]).read());
  }
  return items;
}

StateJson write_link(std::string& tables, const SavedLink& link) {
  StateJson json{{"port", uint64_t(link.port)},
                 {"pkey", link.pkey.value},
                 {"automatic_pkey", link.has_automatic_pkey},
                 {"groups", write_table<GroupRow>(tables, link.groups.joined)},
                 {"created_groups", write_table<AddressRow<Gid>>(tables, link.groups.created)},
                 {"paths", write_table<PathRow>(tables, link.paths)}};
  if (link.queue_fault) json["queue_fault"] = *link.queue_fault;
  return json;
}

SavedLink read_link(std::string_view tables, const StateJson& json) {
  SavedLink link{.port = Guid{read_number<uint64_t>(json.at("port"))},
                 .pkey = {read_number<uint16_t>(json.at("pkey"))},
                 .has_automatic_pkey = json.at("automatic_pkey").get<bool>()};
  if (json.contains("queue_fault")) link.queue_fault = json.at("queue_fault").get<std::string>();
  link.groups.joined = read_table<GroupRow>(tables, json.at("groups"));
  link.groups.created = read_table<AddressRow<Gid>>(tables, json.at("created_groups"));
  link.paths = read_table<PathRow>(tables, json.at("paths"));
  for (const SavedGroup& group : link.groups.joined) {
    require_valid(group.record.mgid.is_multicast(), "a group");
  }
  require_valid(std::ranges::is_sorted(link.paths, {}, &PathRecord::dgid), "the order of paths");
  return link;
}

StateJson write_services(std::string& tables, const services::SavedServices& saved) {
  StateJson json{{"hosts", write_table<HostRow>(tables, saved.hosts)}};
  for (const services::SavedQuerier& querier : saved.queriers) {
    json["queriers"].push_back(
        {{"forwards", querier.forwards},
         {"memberships", write_table<MembershipRow>(tables, querier.memberships)}});
  }
  return json;
}

services::SavedServices read_services(std::string_view tables, const StateJson& json) {
  services::SavedServices saved{.hosts = read_table<HostRow>(tables, json.at("hosts"))};
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const StateJson& querier = json.at("queriers").at(size_t(family));
    saved.queriers.at(size_t(family)) = {
        querier.at("forwards").get<bool>(),
        read_table<MembershipRow>(tables, querier.at("memberships"))};
  }
  return saved;
}

StateJson write_interface(std::string& tables, const SavedInterface& saved) {
  StateJson json{{"name", saved.name},
                 {"vrf", saved.vrf},
                 {"services", write_services(tables, saved.services)},
                 {"dead_routers", write_table<AddressRow<IpAddress>>(tables, saved.dead_routers)}};
  if (saved.ipoib) {
    json["ipoib"] = write_link(tables, *saved.ipoib);
    json["neighbours"] = write_table<NeighbourRow<LinkType::infiniband>>(tables, saved.neighbours);
  } else {
    json["ethernet"] = saved.ethernet;
    json["neighbours"] = write_table<NeighbourRow<LinkType::ethernet>>(tables, saved.neighbours);
  }
  return json;
}

SavedInterface read_interface(std::string_view tables, const StateJson& json) {
  SavedInterface saved;
  json.at("name").get_to(saved.name);
  json.at("vrf").get_to(saved.vrf);
  saved.dead_routers = read_table<AddressRow<IpAddress>>(tables, json.at("dead_routers"));
  saved.services = read_services(tables, json.at("services"));
  const StateJson& neighbours = json.at("neighbours");
  if (json.contains("ipoib")) {
    saved.ipoib = read_link(tables, json.at("ipoib"));
    saved.neighbours = read_table<NeighbourRow<LinkType::infiniband>>(tables, neighbours);
  } else {
    json.at("ethernet").get_to(saved.ethernet);
    saved.neighbours = read_table<NeighbourRow<LinkType::ethernet>>(tables, neighbours);
  }
  require_valid(std::ranges::is_sorted(saved.neighbours, {}, &SavedNeighbour::ip),
                "the order of neighbours");
  return saved;
}

SavedState read_state(std::string_view bytes) {
  const size_t line = bytes.find('\n');
  require_valid(line != std::string_view::npos, "its first line");
  const StateJson json = StateJson::parse(bytes.substr(0, line));
  const std::string_view tables = bytes.substr(line + 1);
  if (const auto version = read_number<uint64_t>(json.at("version")); version != state_version) {
    throw Error("its version is {}, and this program reads {}", version, state_version);
  }
  require_valid(read_number<size_t>(json.at("table_bytes")) == tables.size(), "its size");
  SavedState state{.hash_seed = read_number<uint64_t>(json.at("hash_seed")),
                   .draining = json.at("draining").get<bool>()};
  for (const StateJson& interface : json.at("interfaces")) {
    state.interfaces.push_back(read_interface(tables, interface));
  }
  return state;
}

}  // namespace

std::string encode_state(const SavedState& state) {
  std::string tables;
  StateJson json{{"version", state_version},
                 {"hash_seed", state.hash_seed},
                 {"draining", state.draining},
                 {"interfaces", StateJson::array()}};
  for (const SavedInterface& interface : state.interfaces) {
    json["interfaces"].push_back(write_interface(tables, interface));
  }
  json["table_bytes"] = tables.size();
  return json.dump() + '\n' + tables;
}

std::optional<SavedState> parse_state(std::string_view bytes) {
  try {
    return read_state(bytes);
  } catch (const std::exception& error) {
    log::warning("starting afresh, with the saved state left unread: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace ipoib

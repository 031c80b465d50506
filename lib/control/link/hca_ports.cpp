#include "control/link/hca_ports.hpp"

#include <functional>
#include <utility>

#include "base/error.hpp"
#include "device/infiniband/selector.hpp"

namespace ipoib {
namespace {

using Choice = hca::Selector::Choice;

// Looking reads the state of every port, each by a firmware command.
constexpr Duration awaited_interval = 1s;

// The same selector gets the same placeholder GUID at every start, and so its host interface the
// same MAC.
hca::Identity placeholder_for(const hca::Selector& selector,
                              const std::optional<hca::Selector>& beside) {
  const std::string& device = beside ? beside->device : selector.device;
  const uint8_t port = selector.port.value_or(0);
  const std::string key = fmt::format("{}/{}/{}", device, port, selector.choice == Choice::by_name);
  return {.device = device,
          .port = port,
          .port_guid = Guid{std::hash<std::string>{}(key)},
          .is_awaited = true};
}

}  // namespace

std::vector<hca::Identity> HcaPorts::find(const config::InfinibandInterface& settings,
                                          bool may_wait) {
  const hca::Selector own = selector_of(settings);
  std::vector ports{find_port({own}, may_wait)};
  if (!settings.backup) return ports;
  Query backup{{settings.backup->device, settings.backup->port}};
  if (backup.selector.device.empty()) backup.beside = own;
  ports.push_back(find_port(backup, may_wait));
  if (same_port(ports[0], ports[1])) throw backup_is_own_port(settings.name);
  return ports;
}

hca::Identity HcaPorts::find_port(Query query, bool may_wait) {
  hca::Identity placeholder = placeholder_for(query.selector, query.beside);
  may_wait = may_wait || awaited_.contains(placeholder.port_guid);
  // Links come up seconds after their adapter appears, and only they show which port is cabled.
  if (may_wait && query.selector.choice == Choice::by_link) query.selector.choice = Choice::linked;
  try {
    return look_up(query);
  } catch (const hca::Absent& absent) {
    if (!may_wait) throw;
    awaited_.insert_or_assign(placeholder.port_guid, Awaited{query, absent.what()});
    return placeholder;
  }
}

hca::Identity HcaPorts::look_up(const Query& query) {
  hca::Selector selector = query.selector;
  if (query.beside) selector.device = driver_.adapters.find(*query.beside).device;
  if (!selector.device.empty() || selector.port || selector.choice == Choice::by_name) {
    return driver_.adapters.find(selector);
  }
  // Interfaces that name no port share one, whichever links have come and gone since.
  if (!default_port_ || in_service(*default_port_) == nullptr) {
    default_port_ = driver_.adapters.find(selector);
  }
  return *default_port_;
}

HcaPort* HcaPorts::in_service(const hca::Identity& identity) {
  for (HcaPort& port : ports_) {
    if (same_port(port.identity(), identity)) return &port;
  }
  return nullptr;
}

HcaPort& HcaPorts::open(const hca::Identity& identity) {
  if (HcaPort* port = in_service(identity)) return *port;
  HcaPort& port = ports_.emplace_back(context_, driver_, identity);
  if (identity.is_awaited) port.keep_waiting(awaited_.at(identity.port_guid).cause);
  return port;
}

bool HcaPorts::look_for(HcaPort& awaited) {
  try {
    const hca::Identity found = look_up(awaited_.at(awaited.identity().port_guid).query);
    // The file may name one port in several ways.
    HcaPort* const twin = in_service(found);
    if (twin != nullptr && !context_.workers().are_responsive()) return false;
    twin != nullptr ? awaited.merge_into(*twin) : awaited.become(found);
    return twin != nullptr;
  } catch (const Error& error) {
    awaited.keep_waiting(error.what());
    return false;
  }
}

void HcaPorts::advance() {
  driver_.adapters.step(context_.now());
  if (context_.now() >= next_look_) {
    next_look_ = context_.now() + awaited_interval;
    ports_.remove_if([this](HcaPort& port) {
      return port.identity().is_awaited && port.has_started() && look_for(port);
    });
  }
  for (HcaPort& port : ports_) {
    if (port.has_started()) port.advance();
  }
}

}  // namespace ipoib

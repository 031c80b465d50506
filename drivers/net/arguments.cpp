#include "net/arguments.hpp"

#include <rte_kvargs.h>

#include <set>
#include <span>

#include "config/config.hpp"
#include "config/devices.hpp"
#include "config/values.hpp"
#include "infiniband/soft/fabric.hpp"

namespace ipoib::net {
namespace {

constexpr auto known_keys =
    "device, port, pkey, queues, inline_size, embedded_hosts and embedded_load";

uint32_t count_from(const config::Value& value, uint32_t least, uint32_t most) {
  const std::optional<uint64_t> number = config::parse_number(value.text, 10);
  if (!number || *number < least || *number > most) {
    throw Error("{}={} is not a number from {} to {}", value.key, value.text, least, most);
  }
  return *number;
}

void read_argument(Arguments& to, const config::Value& value) {
  if (value.key == "device") {
    to.selector.device = config::read_infiniband_device(value);
  } else if (value.key == "port") {
    to.selector.port = count_from(value, 1, 254);
  } else if (value.key == "pkey") {
    to.pkey = config::read_pkey(value);
    to.pkey_is_given = true;
  } else if (value.key == "queues") {
    to.queues.kind = config::read_queues(value);
  } else if (value.key == "inline_size") {
    to.queues.inline_size = count_from(value, 0, config::max_inline_size);
  } else if (value.key == "embedded_hosts") {
    to.embedded_hosts = count_from(value, 0, hca::soft::most_hosts);
  } else if (value.key != "embedded_load") {
    throw Error("there is no argument \"{}\": choose from {}", value.key, known_keys);
  } else if (value.text == "source" || value.text == "sink") {
    to.embedded_load = value.text == "source" ? Load::source : Load::sink;
  } else {
    throw Error("embedded_load={} is neither source nor sink", value.text);
  }
}

}  // namespace

Arguments Arguments::parse(const std::string& devargs) {
  const Handle<rte_kvargs, rte_kvargs_free> list(rte_kvargs_parse(devargs.c_str(), nullptr));
  if (!list) throw Error("cannot read \"{}\": write KEY=VALUE,... with {}", devargs, known_keys);

  Arguments arguments;
  std::set<std::string> seen;
  for (const rte_kvargs_pair& pair : std::span(list->pairs, list->count)) {
    const std::string key = pair.key == nullptr ? "" : pair.key;
    if (pair.value == nullptr || *pair.value == '\0') {
      throw Error("\"{}\" has no value: write KEY=VALUE,... with {}", key, known_keys);
    }
    if (!seen.insert(key).second) throw Error("{} is given twice", key);
    try {
      read_argument(arguments, {.key = key, .text = pair.value});
    } catch (const config::Mistake& mistake) {
      // Devargs have no line to name.
      const std::string_view text = mistake.what();
      throw Error("{}", text.substr(text.find(' ') + 1));
    }
  }
  if (arguments.embedded_hosts != 0 && !config::is_embedded_device(arguments.selector.device)) {
    throw Error("embedded_hosts needs the embedded fabric: add device=soft0");
  }
  if (arguments.embedded_load != Load::none && arguments.embedded_hosts == 0) {
    throw Error("embedded_load needs hosts: add embedded_hosts=1");
  }
  return arguments;
}

config::InfinibandInterface Arguments::interface(std::string name) const {
  config::InfinibandInterface settings{.selector = {selector.device, selector.port},
                                       .pkey = pkey,
                                       .pkey_is_given = pkey_is_given,
                                       .queues = queues,
                                       .embedded_hosts = embedded_hosts};
  settings.name = std::move(name);
  if (embedded_hosts != 0) settings.addresses = {embedded_ipv4(), embedded_ipv6()};
  return settings;
}

}  // namespace ipoib::net

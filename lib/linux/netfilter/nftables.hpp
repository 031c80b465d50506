#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "linux/netfilter/ruleset.hpp"
#include "linux/netlink.hpp"

namespace ipoib::netfilter {

// Builds tables from the messages of dumps. An object must come after its table, chain or set.
class NftablesParser {
 public:
  // A table's netlink family, and its name.
  using Tables = std::map<std::pair<uint8_t, std::string>, Table>;

  // Leaves out tables that are dormant, see no IP, or whose names start with `own_tables`.
  explicit NftablesParser(std::string own_tables) : own_tables_(std::move(own_tables)) {}

  void add(const kernel::Message& message);
  Tables& tables() { return tables_; }

 private:
  void add_table(uint8_t family, const kernel::Attributes& attributes);

  std::string own_tables_;
  Tables tables_;
};

// Reads nftables, in the network namespace of the thread that uses it. Failures throw.
class Nftables {
 public:
  // Of a larger set, only this many elements are read, and any key may or may not be in it.
  static constexpr size_t max_elements = 1024;
  // A larger verdict map allows no lease.
  static constexpr size_t max_verdicts = 65536;

  // Differs after each change: it has the generation, and the tables, which vanish with their owner
  // and lose chains with a device within one generation. Empty if Linux has no nftables.
  std::vector<uint8_t> version();
  Ruleset read(const std::string& own_tables);

 private:
  std::optional<uint32_t> generation();
  void dump(uint8_t message, const kernel::Netlink::Reader& reader);
  void read_elements(NftablesParser& parser);
  bool read_set(NftablesParser& parser, kernel::Request request, const Set& set);

  kernel::Netlink netlink_{NETLINK_NETFILTER};
};

}  // namespace ipoib::netfilter

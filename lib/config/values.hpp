#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include "config/document.hpp"
#include "protocol/wire/infiniband.hpp"
#include "protocol/wire/ip_address.hpp"

// One value, in any of the ways that people type it. Each `read_` function throws Mistake.
namespace ipoib::config {

std::string lower_case(std::string_view text);
// In quotes, and cut short if long.
std::string quote(std::string_view text);
// All of `digits`, with no sign or prefix.
std::optional<uint64_t> parse_number(std::string_view digits, int base);
// "did you mean 'x'?" if one of `choices` is close to `word`, or else a list of them.
std::string suggest(std::string_view word, std::span<const std::string_view> choices);

// Without the spaces round it, and never empty.
std::string_view read_text(const Value& value);
// A lone value is a list of one.
std::span<const Value> read_list(const Value& value, size_t longest);
uint64_t read_number(const Value& value, uint64_t least, uint64_t most);
bool read_boolean(const Value& value);
// The word's index. Letter case does not count, and _ may stand for -.
size_t read_keyword(const Value& value, std::initializer_list<std::string_view> words);

// Fit for a Linux interface and for DPDK devargs.
std::string read_name(const Value& value);
// Empty for the default VRF.
std::string read_vrf(const Value& value);
Pkey read_pkey(const Value& value);
enum class Queues : uint8_t;
Queues read_queues(const Value& value);
IpPrefix read_interface_address(const Value& value);

}  // namespace ipoib::config

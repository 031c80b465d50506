#include "config/devices.hpp"

#include <algorithm>

#include "config/config.hpp"
#include "config/values.hpp"

namespace ipoib::config {
namespace {

// In `shape`, x stands for a hexadecimal digit.
bool has_shape(std::string_view text, std::string_view shape) {
  return std::ranges::equal(text, shape, [](char letter, char wanted) {
    return wanted == 'x' ? parse_number({&letter, 1}, 16).has_value() : letter == wanted;
  });
}

std::optional<std::string> parse_pci_address(std::string_view text) {
  // lspci leaves out domain 0.
  if (has_shape(text, "xx:xx.x")) return "0000:" + lower_case(text);
  if (has_shape(text, "xxxx:xx:xx.x") || has_shape(text, "xxxxx:xx:xx.x")) return lower_case(text);
  return std::nullopt;
}

std::optional<uint64_t> parse_guid(std::string_view text) {
  std::string digits = lower_case(text);
  const bool has_prefix = digits.starts_with("0x");
  if (has_prefix) digits.erase(0, 2);
  std::erase_if(digits, [](char letter) { return letter == ':' || letter == '-'; });
  // OpenSM drops leading zeros, but then writes 0x.
  if (!has_prefix && digits.size() != 16) return std::nullopt;
  return parse_number(digits, 16);
}

bool is_visible_ascii(char letter) { return letter > ' ' && letter < 0x7f; }

}  // namespace

bool is_embedded_device(std::string_view name) {
  return name.starts_with("soft") && parse_number(name.substr(4), 10).has_value();
}

std::string read_infiniband_device(const Value& value) {
  const std::string_view text = read_text(value);
  if (auto address = parse_pci_address(text)) return *address;
  if (const auto guid = parse_guid(text)) return to_string(Guid{*guid});
  if (std::string name = lower_case(text); is_embedded_device(name)) return name;
  if (!std::ranges::all_of(text, is_visible_ascii) || text.starts_with("0x") ||
      text.find_first_of(":/,") != std::string_view::npos ||
      text.find_first_not_of("0123456789") == std::string_view::npos) {
    throw Mistake(value.line,
                  "{} is not an InfiniBand device; give a name (mlx5_0), a PCI address "
                  "(0000:3b:00.0) or a port GUID of 16 digits, and the port's number in 'port'",
                  quote(text));
  }
  return std::string(text);
}

std::string read_ethernet_device(const Value& value) {
  const std::string_view text = read_text(value);
  const std::string_view name = device_name(text);
  if (name.empty() || name == "lo" || !std::ranges::all_of(text, is_visible_ascii)) {
    throw Mistake(value.line,
                  "{} is not an Ethernet device; give one PCI address, kernel interface or DPDK "
                  "devargs, without spaces",
                  quote(text));
  }
  return parse_pci_address(name).value_or(std::string(name)).append(text.substr(name.size()));
}

std::string_view device_name(std::string_view device) { return device.substr(0, device.find(',')); }

}  // namespace ipoib::config

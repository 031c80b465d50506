#include "protocol/wire/protocols.hpp"

#include <algorithm>

#include "base/digits.hpp"

namespace ipoib {

std::optional<uint8_t> parse_protocol(std::string_view text) {
  const auto lower = [](unsigned char letter) { return char(std::tolower(letter)); };
  for (const auto& [name, number] : protocol_names) {
    if (std::ranges::equal(text, name, {}, lower)) return number;
  }
  return parse_digits<uint8_t>(text);
}

std::string protocol_name(uint8_t protocol) {
  const auto* found = std::ranges::find(protocol_names, protocol, &ProtocolName::number);
  return found != protocol_names.end() ? std::string(found->name)
                                       : fmt::format("protocol {}", protocol);
}

}  // namespace ipoib

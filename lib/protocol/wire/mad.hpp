#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/wire/infiniband.hpp"

// The common header of management datagrams: InfiniBand Architecture volume 1, section 13.4.
namespace ipoib {

enum class MadClass : uint8_t { subnet_administration = 3, communication_management = 7 };

enum class MadMethod : uint8_t {
  get = 0x01,
  set = 0x02,
  send = 0x03,
  report = 0x06,
  get_table = 0x12,
  remove = 0x15,
  get_response = 0x81,
  report_response = 0x86,
  get_table_response = 0x92,
  remove_response = 0x95,
};

constexpr bool is_response(MadMethod method) { return (uint8_t(method) & 0x80) != 0; }
// A Set has no response of its own.
constexpr MadMethod response_to(MadMethod request) {
  return request == MadMethod::set ? MadMethod::get_response : MadMethod(uint8_t(request) | 0x80);
}

// The low byte is common to all classes; the high byte is the SA's.
enum class MadStatus : uint16_t {
  ok = 0,
  busy = 0x0001,
  redirect = 0x0002,
  bad_version = 0x0004,
  unsupported_method = 0x0008,
  unsupported_attribute = 0x000c,
  invalid_field = 0x001c,
  no_resources = 0x0100,
  request_invalid = 0x0200,
  no_records = 0x0300,
  too_many_records = 0x0400,
  invalid_gid = 0x0500,
  too_few_components = 0x0600,
  denied = 0x0700,
};

constexpr bool is_busy(MadStatus status) { return (uint16_t(status) & 1) != 0; }

// Such as "no records (0x0300)".
std::string to_string(MadStatus status);
// The status and its likely cause, for the operator.
std::string explain_join_failure(MadStatus status);
std::string explain_path_failure(MadStatus status);

inline constexpr size_t mad_header_size = 24;

struct MadHeader {
  MadClass management_class = MadClass::subnet_administration;
  uint8_t class_version = 2;
  MadMethod method = MadMethod::get;
  MadStatus status = MadStatus::ok;
  uint64_t transaction = 0;  // the kernel overwrites a request's upper half
  uint16_t attribute = 0;
  uint32_t modifier = 0;

  bool operator==(const MadHeader&) const = default;
};

// A MAD with this header and zeros after it.
Mad encode(const MadHeader& header);
// Nothing unless the base version is 1.
std::optional<MadHeader> decode_mad_header(const Mad& mad);

}  // namespace ipoib

template <>
struct fmt::formatter<ipoib::MadStatus> : ipoib::FormatAsText {};

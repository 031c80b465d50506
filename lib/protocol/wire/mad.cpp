#include "protocol/wire/mad.hpp"

namespace ipoib {
namespace {

constexpr uint8_t base_version = 1;

struct WireHeader {
  uint8_t base_version;
  MadClass management_class;
  uint8_t class_version;
  MadMethod method;
  Be16 status;
  Be16 class_specific;
  Be64 transaction;
  Be16 attribute;
  Be16 reserved;
  Be32 modifier;
};
static_assert(sizeof(WireHeader) == mad_header_size);

std::string_view name_of(MadStatus status) {
  switch (status) {
    case MadStatus::ok: return "success";
    case MadStatus::busy: return "busy";
    case MadStatus::redirect: return "redirection required";
    case MadStatus::bad_version: return "unsupported version";
    case MadStatus::unsupported_method: return "unsupported method";
    case MadStatus::unsupported_attribute: return "unsupported attribute";
    case MadStatus::invalid_field: return "invalid field";
    case MadStatus::no_resources: return "no resources";
    case MadStatus::request_invalid: return "invalid request";
    case MadStatus::no_records: return "no records";
    case MadStatus::too_many_records: return "too many records";
    case MadStatus::invalid_gid: return "invalid GID";
    case MadStatus::too_few_components: return "too few components";
    case MadStatus::denied: return "denied";
  }
  return "unknown status";
}

std::string with_cause(MadStatus status, std::string_view cause) {
  return fmt::format("{}: {}", status, cause);
}

}  // namespace

std::string to_string(MadStatus status) {
  return fmt::format("{} ({:#06x})", name_of(status), uint16_t(status));
}

std::string explain_join_failure(MadStatus status) {
  switch (status) {
    case MadStatus::no_resources:
      return with_cause(status, "the fabric's multicast LIDs are probably used up");
    case MadStatus::request_invalid:
      return with_cause(status,
                        "the port is probably below the group's rate or MTU, outside its "
                        "partition, or not yet known to the subnet manager");
    case MadStatus::no_records:
    case MadStatus::too_few_components:
      return with_cause(status,
                        "the group does not exist (a broadcast group needs the `ipoib` flag on its "
                        "partition in partitions.conf)");
    case MadStatus::invalid_gid:
      return with_cause(status, "the subnet manager does not know this port yet");
    case MadStatus::denied: return with_cause(status, "the subnet manager's policy forbids it");
    default: return to_string(status);
  }
}

std::string explain_path_failure(MadStatus status) {
  switch (status) {
    case MadStatus::no_records:
      return with_cause(status,
                        "the peer is down or outside the partition, or both ports are limited "
                        "members");
    case MadStatus::invalid_gid:
      return with_cause(status, "the subnet manager does not know the peer's port");
    case MadStatus::denied: return with_cause(status, "the subnet manager's policy forbids it");
    default: return to_string(status);
  }
}

Mad encode(const MadHeader& header) {
  Mad mad{};
  store(mad.data(), WireHeader{.base_version = base_version,
                               .management_class = header.management_class,
                               .class_version = header.class_version,
                               .method = header.method,
                               .status = uint16_t(header.status),
                               .transaction = header.transaction,
                               .attribute = header.attribute,
                               .modifier = header.modifier});
  return mad;
}

std::optional<MadHeader> decode_mad_header(const Mad& mad) {
  const auto wire = load<WireHeader>(mad.data());
  if (wire.base_version != base_version) return std::nullopt;
  return MadHeader{.management_class = wire.management_class,
                   .class_version = wire.class_version,
                   .method = wire.method,
                   .status = MadStatus{uint16_t{wire.status}},
                   .transaction = wire.transaction,
                   .attribute = wire.attribute,
                   .modifier = wire.modifier};
}

}  // namespace ipoib

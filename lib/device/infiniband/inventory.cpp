#include "device/infiniband/inventory.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/digits.hpp"
#include "base/error.hpp"

namespace ipoib::hca {
namespace {

namespace fs = std::filesystem;

std::string first_line(const fs::path& file) {
  std::string line;
  std::ifstream stream(file);
  std::getline(stream, line);
  return line;
}

// Empty if the folder is missing. A device may vanish at any moment, so nothing here throws.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries, [](const fs::path& left, const fs::path& right) {
    return ::strverscmp(left.c_str(), right.c_str()) < 0;
  });
  return entries;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = char(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::optional<Guid> parse_guid(std::string_view text) {
  std::string digits = lower_case(text);
  if (digits.starts_with("0x")) digits.erase(0, 2);
  std::erase(digits, ':');
  const auto value = parse_digits<uint64_t>(digits, 16);
  return value ? std::optional(Guid{*value}) : std::nullopt;
}

std::string pci_address_of(const fs::path& device) {
  std::error_code error;
  const std::string parent = fs::read_symlink(device / "device", error).filename();
  return std::ranges::count(parent, ':') == 2 ? parent : "";
}

ListedPort read_port(const fs::path& device, const fs::path& port) {
  const Gid gid{IpAddress::parse(first_line(port / "gids/0")).value_or(IpAddress{}).bytes};
  return {
      .identity = {.device = device.filename(),
                   .port = parse_digits<uint8_t>(port.filename().string()).value_or(0),
                   .node_guid = parse_guid(first_line(device / "node_guid")).value_or(Guid{}),
                   .port_guid = gid.guid(),
                   .numa_node =
                       parse_digits<int>(first_line(device / "device/numa_node")).value_or(-1)},
      .pci_address = pci_address_of(device),
      .is_infiniband = first_line(port / "link_layer") == "InfiniBand",
  };
}

struct NodeClass {
  const char* folder;
  const char* prefix;
  const char* module;
  bool one_per_port;
};

void require_access(const Identity& port, const fs::path& sysfs, const NodeClass& kind) {
  for (const fs::path& entry : entries_of(sysfs / "class" / kind.folder)) {
    const std::string name = entry.filename();
    if (!name.starts_with(kind.prefix) || first_line(entry / "ibdev") != port.device) continue;
    if (kind.one_per_port && first_line(entry / "port") != std::to_string(port.port)) continue;
    const std::string node = "/dev/infiniband/" + name;
    if (FileDescriptor(::open(node.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC))) return;
    const int cause = errno;
    throw Error("cannot open {}, the {} device of {} ({}): {}", node, kind.prefix, port.device,
                error_text(cause),
                cause == EACCES ? "run as root, or give this user read and write access to it"
                                : "in a container or a service, pass /dev/infiniband in");
  }
  throw Error("{} has no {} device: load the kernel module with `modprobe {}`", port.device,
              kind.prefix, kind.module);
}

}  // namespace

bool ListedPort::answers_to(std::string_view text) const {
  if (text == identity.device) return true;
  const std::string lower = lower_case(text);
  if (!pci_address.empty() && (lower == pci_address || "0000:" + lower == pci_address)) return true;
  return identity.port_guid != Guid{} && parse_guid(text) == identity.port_guid;
}

std::vector<ListedPort> list_ports(const std::string& sysfs) {
  std::vector<ListedPort> ports;
  for (const fs::path& device : entries_of(fs::path(sysfs) / "class/infiniband")) {
    for (const fs::path& port : entries_of(device / "ports")) {
      ports.push_back(read_port(device, port));
    }
  }
  return ports;
}

Path folder_of(const Identity& port, const std::string& sysfs) {
  return Path(sysfs) / "class/infiniband" / port.device / "ports" / std::to_string(port.port);
}

LinkState link_state_of(const Identity& port, const std::string& sysfs) {
  const uint64_t state = number_in(folder_of(port, sysfs) / "state").value_or(IBV_PORT_DOWN);
  if (state >= IBV_PORT_ACTIVE) return LinkState::active;
  return state >= IBV_PORT_INIT ? LinkState::awaiting_subnet_manager : LinkState::down;
}

void require_uverbs_access(const Identity& port, const std::string& sysfs) {
  require_access(port, sysfs, {"infiniband_verbs", "uverbs", "ib_uverbs", false});
}

void require_umad_access(const Identity& port, const std::string& sysfs) {
  require_access(port, sysfs, {"infiniband_mad", "umad", "ib_umad", true});
}

}  // namespace ipoib::hca

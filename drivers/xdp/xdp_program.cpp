#include "xdp/xdp_program.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/error.hpp"
#include "xdp/divert.h"

namespace ipoib {
namespace {

constexpr uint32_t only_entry = 0;

// An IPv4 key is the first eight bytes of it.
struct PrefixKey {
  uint32_t length = 0;
  std::array<uint8_t, 16> address{};

  explicit PrefixKey(const IpPrefix& prefix) : length(prefix.length) {
    std::ranges::copy(prefix.address.wire_bytes(), address.begin());
  }
};

bpf_xdp_query_opts programs_on(int ifindex, const std::string& name) {
  bpf_xdp_query_opts programs{.sz = sizeof programs};
  if (bpf_xdp_query(ifindex, 0, &programs) != 0) {
    throw Error("cannot ask whether {} has an XDP program: {}", name, error_text());
  }
  return programs;
}

}  // namespace

void XdpProgram::close(bpf_object* object) { bpf_object__close(object); }

XdpProgram::XdpProgram() {
  // libbpf's own diagnostics, many lines long, would bury our error message.
  libbpf_set_print(nullptr);
  object_.reset(bpf_object__open_mem(divert_object().data(), divert_object().size(), nullptr));
  if (!object_ || bpf_object__load(object_.get()) != 0) {
    const int code = errno;
    throw Error("cannot load the XDP program for share ({}): {}", error_text(code),
                code == EPERM
                    ? "run as root, or with CAP_BPF, CAP_NET_ADMIN, CAP_NET_RAW and CAP_IPC_LOCK"
                    : "use Linux 5.18 or later, built with CONFIG_XDP_SOCKETS");
  }
  program_ = bpf_program__fd(bpf_object__next_program(object_.get(), nullptr));
  ipv4_routes_ = map("ipv4_routes");
  ipv6_routes_ = map("ipv6_routes");
}

int XdpProgram::map(const char* name) const {
  return bpf_object__find_map_fd_by_name(object_.get(), name);
}

void XdpProgram::require_vacant(int ifindex, const std::string& name) {
  const bpf_xdp_query_opts programs = programs_on(ifindex, name);
  if (programs.drv_prog_id == 0 && programs.skb_prog_id == 0) return;
  throw Error(
      "{0} already has an XDP program, with ID {1}: stop whatever attached it, or run `ip link set "
      "dev {0} {2} off`",
      name, std::max(programs.drv_prog_id, programs.skb_prog_id),
      programs.drv_prog_id != 0 ? "xdpdrv" : "xdpgeneric");
}

void XdpProgram::attach(int ifindex, const std::string& name) {
  const int link = bpf_link_create(program_, ifindex, BPF_XDP, nullptr);
  if (link < 0) {
    require_vacant(ifindex, name);
    throw Error(
        "the driver of {0} refuses an XDP program ({1}): lower the MTU, or turn off LRO with "
        "`ethtool -K {0} lro off`; dmesg may say which",
        name, error_text(-link));
  }
  link_ = FileDescriptor(link);
  runs_in_driver_ = programs_on(ifindex, name).drv_prog_id != 0;
}

void XdpProgram::set_mac(const MacAddress& mac) {
  const std::scoped_lock lock(settings_mutex_);
  if (std::exchange(mac_, mac) != mac) write_settings();
}

void XdpProgram::set_enabled(bool enabled) {
  const std::scoped_lock lock(settings_mutex_);
  if (std::exchange(enabled_, enabled) != enabled) write_settings();
}

void XdpProgram::write_settings() {
  divert_settings settings{.enabled = uint32_t{enabled_}};
  std::ranges::copy(mac_.bytes, std::begin(settings.mac));
  if (bpf_map_update_elem(map("settings"), &only_entry, &settings, BPF_ANY) != 0) {
    throw Error("cannot set up the XDP program: {}", error_text());
  }
}

int XdpProgram::routes_of(const IpPrefix& prefix) const {
  return prefix.address.is_v4() ? ipv4_routes_ : ipv6_routes_;
}

void XdpProgram::set_route(const IpPrefix& prefix, bool diverted) {
  const PrefixKey key(prefix);
  if (bpf_map_update_elem(routes_of(prefix), &key, &diverted, BPF_ANY) != 0) {
    throw Error("the XDP program has no room for the route to {} ({})", prefix, error_text());
  }
}

void XdpProgram::erase_route(const IpPrefix& prefix) {
  const PrefixKey key(prefix);
  if (bpf_map_delete_elem(routes_of(prefix), &key) != 0 && errno != ENOENT) {
    throw Error("the XDP program cannot forget the route to {} ({})", prefix, error_text());
  }
}

void XdpProgram::add_socket(uint32_t queue, int socket) {
  if (bpf_map_update_elem(map("sockets"), &queue, &socket, BPF_ANY) != 0) {
    throw Error("cannot give the XDP program the socket of queue {}: {}", queue, error_text());
  }
}

XdpProgram::Losses XdpProgram::losses() const {
  const auto count = [losses = map("losses")](uint32_t reason) {
    uint64_t frames = 0;
    bpf_map_lookup_elem(losses, &reason, &frames);
    return frames;
  };
  return {count(divert_too_long), count(divert_no_socket)};
}

}  // namespace ipoib

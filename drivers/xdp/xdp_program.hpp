#pragma once

#include <mutex>
#include <string>

#include "base/handle.hpp"
#include "device/shared_nic.hpp"

struct bpf_object;

namespace ipoib {

// divert.bpf.c, as compiled.
Bytes divert_object();

// Our XDP program in the kernel, with its maps. It diverts nothing until it is enabled. Nothing is
// pinned, so it goes with this object or with the process, however that ends. Calls throw Error.
class XdpProgram final : Pinned, public RedirectTable {
 public:
  struct Losses {
    uint64_t too_long = 0;
    uint64_t no_socket = 0;
  };

  XdpProgram();

  // Throws if the interface has a program already.
  static void require_vacant(int ifindex, const std::string& name);
  // In the driver if that can run it, and else in the kernel's generic hook.
  void attach(int ifindex, const std::string& name);
  void detach() { link_ = {}; }
  bool runs_in_driver() const { return runs_in_driver_; }

  void set_mac(const MacAddress& mac);
  void set_enabled(bool enabled) override;
  void set_route(const IpPrefix& prefix, bool diverted) override;
  void erase_route(const IpPrefix& prefix) override;
  void add_socket(uint32_t queue, int socket);

  Losses losses() const;
  int fd() const { return program_; }

 private:
  static void close(bpf_object* object);
  int map(const char* name) const;
  int routes_of(const IpPrefix& prefix) const;
  void write_settings();

  Handle<bpf_object, close> object_;
  int program_ = -1;
  int ipv4_routes_ = -1;
  int ipv6_routes_ = -1;
  FileDescriptor link_;
  std::mutex settings_mutex_;  // the device's thread sets the MAC
  MacAddress mac_;
  bool enabled_ = false;
  bool runs_in_driver_ = false;
};

}  // namespace ipoib

#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "protocol/wire/link_speed.hpp"

namespace ipoib::kernel {

// Asks a kernel interface's driver, through any socket of its network namespace. What the driver
// lacks reads as off, and a change that it refuses is ignored.
class Ethtool {
 public:
  struct Queues {
    uint32_t receive = 1;
    uint32_t send = 1;
  };

  Ethtool(int socket, std::string name) : socket_(socket), name_(std::move(name)) {}

  LinkSpeed speed() const;
  void set_speed(LinkSpeed speed) const;
  Queues queues() const;
  bool has_gro() const;
  void set_gro(bool on) const;
  // An ETH_FLAG_.
  bool has_flag(uint32_t flag) const;
  void set_flag(uint32_t flag, bool on) const;

 private:
  bool ask(void* command) const;

  int socket_;
  std::string name_;
};

}  // namespace ipoib::kernel

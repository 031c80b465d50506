#pragma once

#include <net/if.h>

#include <cstdint>
#include <string>

namespace ipoib {

// Asks a kernel interface's driver, through any socket of its network namespace. What the driver
// lacks reads as off, and a change that it refuses is ignored.
class Ethtool {
 public:
  struct Queues {
    uint32_t receive = 1;
    uint32_t send = 1;
  };

  Ethtool(int socket, const std::string& name) : socket_(socket) {
    name.copy(request_.ifr_name, IFNAMSIZ - 1);
  }

  uint32_t megabits() const;  // 0 if unknown
  Queues queues() const;
  bool has_gro() const;
  void set_gro(bool on) const;
  // An ETH_FLAG_.
  bool has_flag(uint32_t flag) const;
  void set_flag(uint32_t flag, bool on) const;

 private:
  bool ask(void* command) const;

  int socket_;
  ifreq request_{};
};

}  // namespace ipoib

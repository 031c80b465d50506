#include "linux/bird.hpp"

#include <linux/rtnetlink.h>

#include <fstream>
#include <string>

#include "linux/inventory.hpp"

namespace ipoib::kernel {

bool is_bird_running() {
  std::ifstream sockets("/proc/thread-self/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    for (const char* word : {"/bird", ".bird", "-bird", "_bird"}) {
      if (line.find(word) != std::string::npos) return true;
    }
  }
  bool has_routes = false;
  read_routes(RTPROT_BIRD, [&](const RouteKey& /*key*/, const Route& route) {
    has_routes |= route.protocol == RTPROT_BIRD;
  });
  return has_routes;
}

}  // namespace ipoib::kernel

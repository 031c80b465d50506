#pragma once

#include "config/config.hpp"
#include "device/infiniband/hca.hpp"

namespace ipoib {

// An interface's own port. With a backup it is chosen by name, or the two could be one port.
inline hca::Selector selector_of(const config::InfinibandInterface& interface) {
  using Choice = hca::Selector::Choice;
  return {interface.selector.device, interface.selector.port,
          interface.backup ? Choice::by_name : Choice::by_link};
}

}  // namespace ipoib

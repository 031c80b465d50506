#include "control/xdp/shared_link.hpp"

#include "base/log.hpp"

namespace ipoib {

SharedLink::~SharedLink() {
  try {
    set_addresses({});
  } catch (const Error& error) {
    log::write(log::Level::warning, error.what());
  }
}

void SharedLink::set_addresses(const std::vector<IpPrefix>& addresses) {
  wanted_ = addresses;
  std::erase_if(added_, [this](const IpPrefix& address) {
    if (std::ranges::count(wanted_, address) != 0) return false;
    links_.remove_address(ifindex_, address);
    return true;
  });
  add_missing();
}

void SharedLink::add_missing() {
  for (const IpPrefix& address : wanted_) {
    if (links_.add_address_if_absent(ifindex_, address)) added_.insert(address);
  }
}

bool SharedLink::on_link(const kernel::Link& link) {
  if (!std::exchange(was_down_, !link.up) || !link.up) return false;
  try {
    add_missing();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
  return true;
}

}  // namespace ipoib

#pragma once

#include <list>

#include "control/link/hca_port.hpp"

namespace ipoib {

// The adapters, and those of their ports that are in service.
class HcaPorts : Pinned {
 public:
  HcaPorts(Context& context, const InfinibandDriver& driver) : context_(context), driver_(driver) {}

  // An interface's own port, then any backup. Both throw Error.
  std::vector<hca::Identity> find(const config::InfinibandInterface& settings);
  // Opens it if it is not in service yet.
  HcaPort& open(const hca::Identity& identity);
  void close_if(const auto& is_unused) { ports_.remove_if(is_unused); }
  void advance();

  std::list<HcaPort>& all() { return ports_; }
  const std::list<HcaPort>& all() const { return ports_; }

 private:
  Context& context_;
  InfinibandDriver driver_;
  std::list<HcaPort> ports_;
};

inline bool same_port(const hca::Identity& a, const hca::Identity& b) {
  return a.port_guid == b.port_guid;
}

}  // namespace ipoib

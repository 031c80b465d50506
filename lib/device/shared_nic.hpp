#pragma once

#include "protocol/wire/link_address.hpp"

namespace ipoib {

// Which of a shared NIC's frames go to the engine, and not to the kernel. Calls throw Error.
class RedirectTable {
 public:
  // Until this is called, every frame goes to the kernel.
  virtual void set_enabled(bool enabled) = 0;
  // The longest prefix that holds a frame's destination decides. Without one, the kernel has it.
  virtual void set_route(const IpPrefix& prefix, bool diverted) = 0;
  virtual void erase_route(const IpPrefix& prefix) = 0;

 protected:
  ~RedirectTable() = default;
};

// An Ethernet device that the kernel keeps, and goes on using.
class SharedNic {
 public:
  // The largest MTU that fits an AF_XDP frame.
  static constexpr uint16_t largest_mtu = 3826;

  virtual int ifindex() const = 0;
  // As the kernel had it lately.
  virtual uint32_t mtu() const = 0;
  virtual RedirectTable& program() = 0;
  // Whether it is lost to this port, and a NIC that a new port could share has its name.
  virtual bool was_replaced() const = 0;

 protected:
  ~SharedNic() = default;
};

}  // namespace ipoib

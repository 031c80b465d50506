#pragma once

#include <deque>
#include <optional>
#include <string>

#include "control/engine.hpp"
#include "library/host_queue.hpp"

namespace ipoib::library {

// An application as the host side of whichever interface has a name, across reloads.
class Attachment : Pinned {
 public:
  // Throws Error unless there is such an interface, without a Linux host interface.
  Attachment(Engine& engine, std::string_view name, dpdk_ipoib::Host& host);
  ~Attachment() { detach(); }

  const std::string& name() const { return name_; }
  // Lets go of an interface that a reload has removed, and takes its successor.
  void follow();

 private:
  Interface* candidate() const;
  bool is_attached() const;
  void attach(Interface& interface);
  void detach();

  Engine& engine_;
  std::string name_;
  dpdk_ipoib::Host& host_;
  // It dangles after a reload, until follow(). Its removal has stopped the workers sending to us.
  Interface* interface_ = nullptr;
  InterfaceId id_ = 0;
  std::deque<HostQueue> queues_;
  std::optional<PolledQueues> polled_;
};

}  // namespace ipoib::library

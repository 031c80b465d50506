#pragma once

#include <deque>
#include <optional>
#include <string>

#include "control/engine.hpp"
#include "library/host_queue.hpp"

namespace ipoib::library {

// Attaches an application as the host side of a named interface, and keeps it so across reloads.
class Attachment : Pinned, private Topology::Observer {
 public:
  // Throws Error unless there is such an interface, without a Linux host interface.
  Attachment(Engine& engine, std::string_view name, dpdk_ipoib::Host& host);
  ~Attachment() override;

  const std::string& name() const { return name_; }
  // Attaches again if a reload has replaced the interface.
  void follow();

 private:
  Interface* candidate() const;
  void before_removing(const Interface& interface) override;
  void attach(Interface& interface);
  void detach();

  Engine& engine_;
  std::string name_;
  dpdk_ipoib::Host& host_;
  Interface* interface_ = nullptr;
  IpAddress link_local_;      // as the queues have it
  bool was_removed_ = false;  // since the last follow()
  std::deque<HostQueue> queues_;
  std::optional<PolledQueues> polled_;
};

}  // namespace ipoib::library

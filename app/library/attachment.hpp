#pragma once

#include <deque>
#include <optional>
#include <string>

#include "control/engine.hpp"
#include "library/host_queue.hpp"

namespace ipoib::library {

// An application as the host side of whichever interface has a name, across reloads.
class Attachment : Pinned, private Topology::Observer {
 public:
  // Throws Error unless there is such an interface, without a Linux host interface.
  Attachment(Engine& engine, std::string_view name, dpdk_ipoib::Host& host);
  ~Attachment() override;

  const std::string& name() const { return name_; }
  // Takes the successor of an interface that a reload has removed.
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
  bool was_removed_ = false;  // since the last follow()
  std::deque<HostQueue> queues_;
  std::optional<PolledQueues> polled_;
};

}  // namespace ipoib::library

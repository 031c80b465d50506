#pragma once

#include <memory>
#include <string_view>

#include "manage/restart/handover.hpp"

namespace ipoib::restart {

class Channel;

// The old daemon, as the new one sees it.
class Predecessor : Pinned {
 public:
  static constexpr const char* variable = "DPDK_IPOIB_PREDECESSOR";

  // Null unless a restart has started this program. Call it before anything is logged.
  static std::unique_ptr<Predecessor> find();
  explicit Predecessor(FileDescriptor socket);
  ~Predecessor();

  const Invitation& invitation() const { return invitation_; }

  // Says that this process is ready, and waits. Traffic stops as this returns. Throws Error if the
  // old daemon ends instead.
  Handover await_handover() const;
  // Says that this process is ready, and waits to be killed.
  void end_trial() const { await_handover(); }
  void say_serving() const;
  // False if there is nobody to hear it.
  bool refuse(std::string_view cause) const;
  bool has_left() const;

 private:
  std::unique_ptr<Channel> channel_;
  Invitation invitation_;
};

}  // namespace ipoib::restart

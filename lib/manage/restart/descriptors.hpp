#pragma once

#include <string>
#include <vector>

#include "base/handle.hpp"

// What this process has open, including what DPDK and the drivers have opened.
namespace ipoib::restart {

std::vector<int> open_descriptors();

// Empty if `fd` is not open.
FileDescriptor duplicate(int fd);
// Of a regular file, from its start.
std::string contents_of(const FileDescriptor& file);
// Whether the other end of a pipe or a socket is closed.
bool has_hung_up(const FileDescriptor& end);

// The last close of a packet socket waits for RCU grace periods, some 30 ms in all. These
// duplicates put that off until traffic flows again.
std::vector<FileDescriptor> hold_packet_sockets();

// Frees the name of DPDK's telemetry socket for a successor, which would otherwise add ":1" to it.
// Destroying this gives the name back.
class TelemetryAside : Pinned {
 public:
  TelemetryAside();
  ~TelemetryAside();

  void remove() const;

 private:
  std::string aside() const { return path_ + ".old"; }

  std::string path_;  // empty without telemetry
};

}  // namespace ipoib::restart

#pragma once

#include <string>
#include <vector>

#include "base/handle.hpp"
#include "manage/api/server.hpp"

// A restart starts the new program beside the old, since DPDK alone takes 200 ms to start:
//
//   old                                  new
//   starts it, with an Invitation  --->  reads the file, compiles the rules, starts DPDK
//                                  <---  ready
//   stops its engine: a Handover   --->  starts its engine
//                                  <---  serving
//   leaves                         --->  answers the client
//
// Until `serving`, the new one may say `refused` or die, and the old one goes on.
namespace ipoib::restart {

class Message;

struct Invitation {
  std::string program;  // the path by which the first daemon was started
  // It is only to show that it would start, and must take no hugepage and no device.
  bool is_trial = false;
  size_t heap_bytes = 0;  // that the old one uses
  FileDescriptor log;     // its standard error, which until then is captured

  Message encode() const;
  static Invitation decode(Message message);
};

struct Handover {
  std::string state;  // the engine's
  bool has_had_sighup = false;
  std::vector<FileDescriptor> host_interfaces;  // which keep their carriers up
  FileDescriptor metrics;
  api::Server::Sockets control;
  FileDescriptor client;    // that asked for the restart
  FileDescriptor lifeline;  // see Parent

  Message encode() const;
  static Handover decode(Message message);
};

}  // namespace ipoib::restart

#include "linux/tap.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <linux/if.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>

#include "base/error.hpp"
#include "linux/netlink.hpp"

namespace ipoib::kernel {
namespace {

FileDescriptor open_tun_device(const std::string& name) {
  FileDescriptor file(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC));
  if (file) return file;
  throw Error(
      "cannot open /dev/net/tun for {} ({}): load the tun module and allow the device, or set "
      "host = false",
      name, error_text());
}

[[noreturn]] void refuse_tap(const std::string& name, int error) {
  throw Error("cannot create the host interface {}: {}{}", name, error_text(error),
              error == EPERM ? "; run as root or with CAP_NET_ADMIN, or set host = false" : "");
}

FileDescriptor attach_to(const std::string& name, int flags) {
  FileDescriptor file = open_tun_device(name);
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  // As virtio-user asks, which can then attach too.
  request.ifr_flags = short(IFF_TAP | IFF_NO_PI | IFF_VNET_HDR | IFF_MULTI_QUEUE | flags);
  if (ioctl(file.get(), TUNSETIFF, &request) != 0) refuse_tap(name, errno);
  return file;
}

}  // namespace

void require_tap_support(const std::string& name) {
  open_tun_device(name);
  // The kernel checks the privilege before it finds that this names no interface.
  if (Netlink().attempt(Request(RTM_SETLINK, 0, ifinfomsg{})).error == EPERM) {
    refuse_tap(name, EPERM);
  }
}

FileDescriptor create_tap(const std::string& name) {
  FileDescriptor queue = attach_to(name, IFF_TUN_EXCL);
  // Any user may attach to a TAP that has no owner.
  if (ioctl(queue.get(), TUNSETOWNER, uintptr_t{geteuid()}) != 0) refuse_tap(name, errno);
  return queue;
}

void keep_tap(const FileDescriptor& queue) {
  if (ioctl(queue.get(), TUNSETPERSIST, 1UL) != 0) {
    throw Error("cannot make a host interface persistent: {}", error_text());
  }
}

FileDescriptor open_tap_queue(const std::string& name) { return attach_to(name, 0); }

FileDescriptor hold_tap(const std::string& name) {
  FileDescriptor file = open_tap_queue(name);
  ifreq request{};
  request.ifr_flags = IFF_DETACH_QUEUE;
  if (ioctl(file.get(), TUNSETQUEUE, &request) != 0) refuse_tap(name, errno);
  return file;
}

}  // namespace ipoib::kernel

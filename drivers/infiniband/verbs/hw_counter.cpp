#include "infiniband/verbs/hw_counter.hpp"

#include <fcntl.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <rdma/rdma_netlink.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <span>
#include <string_view>

#include "base/digits.hpp"
#include "device/infiniband/inventory.hpp"

namespace ipoib::hca::verbs {
namespace {

std::optional<uint64_t> read_counter_file(const FileDescriptor& file) {
  std::array<char, 32> buffer{};
  const ssize_t length = ::pread(file.get(), buffer.data(), buffer.size(), 0);
  if (length <= 0) return std::nullopt;
  const std::string_view text(buffer.data(), size_t(length));
  return parse_digits<uint64_t>(text.substr(0, text.find('\n')));
}

// Negative if there is none. The kernel gives a device that returns a new index.
int device_index_of(const std::string& name) {
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
  for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
    if (name == ibv_get_device_name(device)) return ibv_get_device_index(device);
  }
  return -1;
}

std::optional<uint64_t> counter_among(nlattr* entries, const std::string& name) {
  int left = nla_len(entries);
  for (auto* entry = static_cast<nlattr*>(nla_data(entries)); nla_ok(entry, left) != 0;
       entry = nla_next(entry, &left)) {
    const auto field = [&](int type) {
      return nla_find(static_cast<nlattr*>(nla_data(entry)), nla_len(entry), type);
    };
    const nlattr* const label = field(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_NAME);
    const nlattr* const value = field(RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY_VALUE);
    if (label != nullptr && value != nullptr && nla_strcmp(label, name.c_str()) == 0) {
      return nla_get_u64(value);
    }
  }
  return std::nullopt;
}

// As `rdma statistic show link` does. By libnl, which libibverbs loads anyway, so that net_ipoib
// needs no other netlink library.
std::optional<uint64_t> query_counter(nl_sock* socket, uint32_t device, uint32_t port,
                                      const std::string& name) {
  const Handle<nl_msg, nlmsg_free> request(
      nlmsg_alloc_simple(RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_STAT_GET), 0));
  if (!request || nla_put_u32(request.get(), RDMA_NLDEV_ATTR_DEV_INDEX, device) != 0 ||
      nla_put_u32(request.get(), RDMA_NLDEV_ATTR_PORT_INDEX, port) != 0 ||
      nl_send_auto(socket, request.get()) < 0) {
    return std::nullopt;
  }
  sockaddr_nl sender{};
  unsigned char* bytes = nullptr;
  if (nl_recv(socket, &sender, &bytes, nullptr) <= 0) return std::nullopt;
  const Handle<nlmsghdr, std::free> reply(reinterpret_cast<nlmsghdr*>(bytes));
  if (reply->nlmsg_type == NLMSG_ERROR) return std::nullopt;
  nlattr* const entries = nlmsg_find_attr(reply.get(), 0, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);
  return entries != nullptr ? counter_among(entries, name) : std::nullopt;
}

}  // namespace

ReadCounter open_hw_counter(const Identity& port, const std::string& name,
                            const std::string& sysfs) {
  const Path path = folder_of(port, sysfs) / "hw_counters" / name;
  const auto file = std::make_shared<FileDescriptor>(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (*file) return [file] { return read_counter_file(*file); };

  // sysfs has hw_counters only in the device's own network namespace, so not in a container.
  const int device = device_index_of(port.device);
  const std::shared_ptr<nl_sock> socket(nl_socket_alloc(), nl_socket_free);
  if (device < 0 || !socket || nl_connect(socket.get(), NETLINK_RDMA) != 0) {
    return [] { return std::optional<uint64_t>(); };
  }
  nl_socket_disable_auto_ack(socket.get());
  nl_socket_enable_msg_peek(socket.get());
  return [socket, device, number = port.port, name] {
    return query_counter(socket.get(), uint32_t(device), number, name);
  };
}

}  // namespace ipoib::hca::verbs

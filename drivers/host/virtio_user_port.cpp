#include <fcntl.h>
#include <net/if.h>

#include "base/error.hpp"
#include "host/paths.hpp"
#include "host/virtio_device.hpp"

namespace ipoib {
namespace {

constexpr const char* vhost_net = "/dev/vhost-net";
constexpr unsigned ports_left_for_ethernet = 8;

class VirtioUserPort final : public HostPort {
 public:
  explicit VirtioUserPort(const HostSettings& settings)
      : device_(fmt::format("path={},iface={}", vhost_net, settings.name), settings),
        ifindex_(if_nametoindex(settings.name.c_str())) {
    if (ifindex_ == 0) throw Error("virtio-user did not open {}: use the TAP path", settings.name);
  }

  void start(std::span<const QueueContext> workers) override { device_.start(workers); }
  unsigned queue_count() const override { return device_.queue_count(); }
  MbufQueue& queue(unsigned index) override { return device_.queue(index); }
  void set_mac(const MacAddress& mac) override { device_.set_mac(mac); }
  unsigned ifindex() const override { return ifindex_; }
  HostPath kind() const override { return HostPath::virtio_user; }

 private:
  VirtioDevice device_;
  unsigned ifindex_;
};

}  // namespace

std::string virtio_user_obstacle(const HostSettings& settings) {
  if (!FileDescriptor(open(vhost_net, O_RDWR | O_CLOEXEC))) {
    return fmt::format("cannot open {} ({}); load the vhost_net module", vhost_net, error_text());
  }
  if (rte_eth_dev_count_total() + ports_left_for_ethernet >= RTE_MAX_ETHPORTS) {
    return "DPDK has no port to spare; have fewer host interfaces";
  }
  if (settings.name.find_first_of(",=[]") != std::string::npos) {
    return "devargs cannot hold its name; rename it";
  }
  return {};
}

std::unique_ptr<HostPort> make_virtio_user_port(const HostSettings& settings) {
  return std::make_unique<VirtioUserPort>(settings);
}

}  // namespace ipoib

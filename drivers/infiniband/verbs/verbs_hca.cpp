#include "infiniband/verbs/verbs_hca.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <span>
#include <tuple>
#include <utility>

#include "base/error.hpp"
#include "device/infiniband/inventory.hpp"
#include "infiniband/mlx5/rings.hpp"
#include "infiniband/verbs/mad_port.hpp"

namespace ipoib::hca::verbs {
namespace {

using Context = Handle<ibv_context, ibv_close_device>;

void never_block(int fd) { ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK); }

Context open_context(const std::string& name) {
  int count = 0;
  const Handle<ibv_device*, ibv_free_device_list> list(ibv_get_device_list(&count));
  for (ibv_device* device : std::span(list.get(), list ? count : 0)) {
    if (name != ibv_get_device_name(device)) continue;
    Context context(ibv_open_device(device));
    if (!context) throw Error("cannot open {} ({}): see the kernel's log", name, error_text());
    never_block(context->async_fd);
    return context;
  }
  throw Error("libibverbs has no provider for {}: install the ibverbs-providers package", name);
}

LinkState link_state(ibv_port_state state) {
  switch (state) {
    case IBV_PORT_ACTIVE:
    case IBV_PORT_ACTIVE_DEFER: return LinkState::active;
    case IBV_PORT_INIT:
    case IBV_PORT_ARMED: return LinkState::awaiting_subnet_manager;
    default: return LinkState::down;
  }
}

// Lets the HCA's writes to packet buffers pass each other on PCIe, though never a later CQE. As in
// DPDK's mlx5 driver, Haswell and Broadwell go without: they are slower with it.
unsigned memory_access() {
#ifdef __x86_64__
  if (__builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell")) return IBV_ACCESS_LOCAL_WRITE;
#endif
  return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;
}

bool is_of_a_queue(const Event& event) { return event.qpn != Qpn{} || event.queue != nullptr; }

// Nothing for an event of another port.
std::optional<Event> translate(const ibv_async_event& event, uint8_t port) {
  const ibv_event_type type = event.event_type;
  switch (type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return Event{.type = type, .qpn = Qpn{event.element.qp->qp_num}};
    case IBV_EVENT_CQ_ERR: return Event{.type = type, .queue = event.element.cq};
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return Event{.type = type, .queue = event.element.srq};
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_WQ_FATAL: return Event{.type = type};
    default:
      return event.element.port_num == port ? std::optional(Event{.type = type}) : std::nullopt;
  }
}

class VerbsHca final : public Hca {
 public:
  VerbsHca(Identity port, bool with_mads)
      : identity_(std::move(port)),
        context_(open_context(identity_.device)),
        pd_(require(ibv_alloc_pd(context_.get()), "create a protection domain")),
        mads_(with_mads ? std::make_unique<MadPort>(identity_) : nullptr) {
    ibv_device_attr device{};
    check(ibv_query_device(context_.get(), &device), "query the device");
    limits_ = {.queue_depth = uint32_t(std::min(device.max_qp_wr, device.max_srq_wr)),
               .cq_depth = uint32_t(device.max_cqe),
               .send_segments = uint32_t(device.max_sge),
               .srq_segments = uint32_t(device.max_srq_sge),
               .attached_groups = uint32_t(device.max_mcast_grp)};
  }

  const Identity& identity() const noexcept override { return identity_; }
  const Limits& limits() const noexcept override { return limits_; }

  PortStatus query_port() override {
    ibv_port_attr port{};
    check(ibv_query_port(context_.get(), identity_.port, &port), "query the port");
    ibv_gid gid{};
    check(ibv_query_gid(context_.get(), identity_.port, 0, &gid), "read the port's GID");
    const Link link{port.state, port.lid, port.sm_lid, port.active_width, port.active_speed};
    if (!cached_ || cached_->link != link) {
      cached_ = Cached{link, read_pkeys(port.pkey_tbl_len), read_megabits_per_second()};
    }
    return {.state = link_state(port.state),
            .lid = Lid{port.lid},
            .lmc = port.lmc,
            .sm_lid = Lid{port.sm_lid},
            .sm_sl = port.sm_sl,
            .gid = load<Gid>(&gid),
            .mtu = mtu_bytes(port.active_mtu),
            .megabits_per_second = cached_->megabits_per_second,
            .requires_grh = (port.flags & IBV_QPF_GRH_REQUIRED) != 0,
            .pkeys = cached_->pkeys};
  }

  Owned<ibv_mr> register_memory(void* start, size_t length) override {
    // Where the kernel or the adapter lacks relaxed ordering, the flag is ignored.
    ibv_mr* mr = ibv_reg_mr_iova2(pd_.get(), start, length, reinterpret_cast<uintptr_t>(start),
                                  memory_access());
    if (mr == nullptr) blame_memlock(length);
    registered_bytes_ += require(mr, "register packet memory")->length;
    return own(mr);
  }

  Owned<ibv_pd> create_domain() override {
    ibv_td_init_attr thread_attributes{};
    ThreadDomain thread(ibv_alloc_td(context_.get(), &thread_attributes));
    ibv_parent_domain_init_attr attributes{.pd = pd_.get(), .td = thread.get()};
    ibv_pd* domain = thread ? ibv_alloc_parent_domain(context_.get(), &attributes) : nullptr;
    if (domain == nullptr) return own(pd_.get());
    thread_domains_.emplace(domain, std::move(thread));
    return own(domain);
  }

  Owned<ibv_cq> create_cq(ibv_pd& domain, uint32_t depth, bool has_events) override {
    auto channel = has_events ? open_channel() : nullptr;
    ibv_comp_channel* const handle = channel ? channel->handle.get() : nullptr;
    ibv_cq* cq = nullptr;
    if (&domain != pd_.get()) {
      ibv_cq_init_attr_ex attributes{
          .cqe = depth,
          .cq_context = channel.get(),
          .channel = handle,
          .wc_flags = IBV_WC_STANDARD_FLAGS,
          .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
          .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
          .parent_domain = &domain};
      cq = ibv_cq_ex_to_cq(ibv_create_cq_ex(context_.get(), &attributes));
    }
    if (cq == nullptr) cq = ibv_create_cq(context_.get(), int(depth), channel.get(), handle, 0);
    channels_.emplace(require(cq, "create a completion queue"), std::move(channel));
    return own(cq);
  }

  // Acknowledging takes a lock, so that waits until the CQ is destroyed.
  bool take_completion_event(ibv_cq& cq) noexcept override {
    ibv_cq* source = nullptr;
    void* channel = nullptr;
    if (ibv_get_cq_event(cq.channel, &source, &channel) != 0) return false;
    ++static_cast<Channel*>(channel)->unacknowledged;
    return true;
  }

  Owned<ibv_srq> create_srq(ibv_pd& domain, uint32_t depth, uint32_t segments) override {
    ibv_srq_init_attr attributes{.attr = {.max_wr = depth, .max_sge = segments}};
    return own(require(ibv_create_srq(&domain, &attributes), "create a receive queue"));
  }

  Owned<ibv_qp> create_qp(ibv_pd& domain, ibv_qp_init_attr& attributes) override {
    return own(require(ibv_create_qp(&domain, &attributes), "create a queue pair"));
  }

  void modify_qp(ibv_qp& qp, ibv_qp_attr attributes, int mask) override {
    check(ibv_modify_qp(&qp, &attributes, mask), "change a queue pair's state");
  }

  ibv_qp_state query_qp_state(ibv_qp& qp) override {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    check(ibv_query_qp(&qp, &attributes, IBV_QP_STATE, &initial), "query a queue pair");
    return attributes.qp_state;
  }

  Owned<ibv_ah> create_ah(ibv_ah_attr attributes) override {
    return own(require(ibv_create_ah(pd_.get(), &attributes), "create an address handle"));
  }

  Rings* rings() noexcept override { return mlx5_rings_of(*context_); }

  void attach(ibv_qp& qp, const Gid& mgid, Lid mlid) override {
    const auto gid = load<ibv_gid>(&mgid);
    check(ibv_attach_mcast(&qp, &gid, uint16_t(mlid)), "attach to a multicast group");
  }

  void detach(ibv_qp& qp, const Gid& mgid, Lid mlid) noexcept override {
    const auto gid = load<ibv_gid>(&mgid);
    ibv_detach_mcast(&qp, &gid, uint16_t(mlid));
  }

  std::vector<int> descriptors() const override { return {context_->async_fd, mads_->fd()}; }

  std::optional<Event> next_event() noexcept override {
    ibv_async_event raw{};
    while (ibv_get_async_event(context_.get(), &raw) == 0) {
      const auto event = translate(raw, identity_.port);
      ibv_ack_async_event(&raw);
      if (!event) continue;
      if (!is_of_a_queue(*event)) cached_.reset();
      reported_fatal_ = reported_fatal_ || event->type == IBV_EVENT_DEVICE_FATAL;
      return event;
    }
    if (errno != EIO || std::exchange(reported_fatal_, true)) return std::nullopt;
    return Event{.type = IBV_EVENT_DEVICE_FATAL};
  }

  void send_mad(const MadPeer& to, const Mad& mad) noexcept override { mads_->send(to, mad); }
  std::optional<ReceivedMad> receive_mad() noexcept override { return mads_->receive(); }
  bool claim_sa_reports() noexcept override { return mads_->claim_sa_reports(); }
  bool claim_cm() noexcept override { return mads_->claim_cm(); }

 private:
  using ThreadDomain = Handle<ibv_td, ibv_dealloc_td>;
  struct Channel {
    Handle<ibv_comp_channel, ibv_destroy_comp_channel> handle;
    unsigned unacknowledged = 0;
  };

  std::unique_ptr<Channel> open_channel() const {
    auto channel = std::make_unique<Channel>();
    channel->handle.reset(
        require(ibv_create_comp_channel(context_.get()), "create a completion channel"));
    never_block(channel->handle->fd);
    return channel;
  }
  using Link = std::tuple<ibv_port_state, uint16_t, uint16_t, uint8_t, uint8_t>;

  // Each P_Key costs a firmware command, so these are read again only after an event of the port,
  // or a change of its state, LID, SM or speed. Events are queued from the moment that the device
  // is opened, which is before the first reading.
  struct Cached {
    Link link;
    std::vector<Pkey> pkeys;
    uint32_t megabits_per_second;
  };

  // These fail once the device has vanished. Closing the context then frees the kernel's side.
  void destroy(ibv_mr* mr) noexcept override {
    registered_bytes_ -= mr->length;
    ibv_dereg_mr(mr);
  }
  void destroy(ibv_pd* domain) noexcept override {
    const auto thread = thread_domains_.extract(domain);
    if (thread) ibv_dealloc_pd(domain);
  }
  void destroy(ibv_cq* cq) noexcept override {
    const auto channel = channels_.extract(cq);
    if (channel.mapped()) ibv_ack_cq_events(cq, channel.mapped()->unacknowledged);
    ibv_destroy_cq(cq);
  }
  void destroy(ibv_srq* srq) noexcept override { ibv_destroy_srq(srq); }
  void destroy(ibv_qp* qp) noexcept override { ibv_destroy_qp(qp); }
  void destroy(ibv_ah* ah) noexcept override { ibv_destroy_ah(ah); }

  template <typename T>
  Owned<T> own(T* object) {
    return {object, Destroy{this}};
  }

  // Some verbs return the error's number, others -1 with the number in errno.
  void check(int result, const char* action) const {
    if (result == 0) return;
    const int cause = result > 0 ? result : errno;
    throw Error(
        "{} port {}: cannot {} ({}){}", identity_.device, identity_.port, action, error_text(cause),
        cause == ENOMEM && memlock_limit()
            ? ": the memlock limit may be too low; raise it with `ulimit -l` or LimitMEMLOCK="
            : "");
  }

  template <typename T>
  T* require(T* object, const char* action) const {
    check(object == nullptr ? -1 : 0, action);
    return object;
  }

  static std::optional<size_t> memlock_limit() {
    rlimit limit{};
    if (::getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
    return limit.rlim_cur;
  }

  void blame_memlock(size_t length) const {
    if (errno != ENOMEM && errno != EPERM) return;
    const auto limit = memlock_limit();
    const size_t need = registered_bytes_ + length;
    if (!limit || need <= *limit) return;
    throw Error(
        "the memlock limit is {} KiB, and {} needs at least {} KiB for packet memory: raise it "
        "with `ulimit -l unlimited`, or LimitMEMLOCK=infinity in the systemd unit",
        *limit / 1024, identity_.device, (need + 1023) / 1024);
  }

  std::vector<Pkey> read_pkeys(int count) const {
    std::vector<Pkey> pkeys;
    for (int index = 0; index < count; ++index) {
      __be16 raw = 0;
      check(ibv_query_pkey(context_.get(), identity_.port, index, &raw), "read the P_Key table");
      const Pkey pkey{be16toh(raw)};
      pkeys.push_back(pkey.partition() == 0 ? Pkey{} : pkey);
    }
    return pkeys;
  }

  // From text such as "800 Gb/sec (4X XDR)", since `active_speed` goes no higher than NDR. 0 if the
  // link has no rate.
  uint32_t read_megabits_per_second() const {
    std::ifstream file(
        fmt::format("{}/ports/{}/rate", context_->device->ibdev_path, identity_.port));
    file.imbue(std::locale::classic());
    double gigabits = 0;
    file >> gigabits;
    return uint32_t(gigabits * 1000);
  }

  Identity identity_;
  Context context_;
  Handle<ibv_pd, ibv_dealloc_pd> pd_;
  std::unique_ptr<MadPort> mads_;
  Limits limits_;
  std::optional<Cached> cached_;
  std::map<ibv_pd*, ThreadDomain> thread_domains_;
  std::map<ibv_cq*, std::unique_ptr<Channel>> channels_;
  size_t registered_bytes_ = 0;
  bool reported_fatal_ = false;
};

}  // namespace

std::unique_ptr<Hca> open_port(const Identity& port, const std::string& sysfs) {
  require_uverbs_access(port, sysfs);
  require_umad_access(port, sysfs);
  return std::make_unique<VerbsHca>(port, /*with_mads=*/true);
}

std::unique_ptr<Hca> open_port_without_mads(const Identity& port) {
  return std::make_unique<VerbsHca>(port, /*with_mads=*/false);
}

}  // namespace ipoib::hca::verbs

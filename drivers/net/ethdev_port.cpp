#include "net/ethdev_port.hpp"

#include "base/error.hpp"
#include "protocol/fabric/refusal.hpp"

namespace ipoib::net {
namespace {

// The data room with which a buffer receives that MTU.
unsigned room_for(uint16_t mtu) {
  return mtu <= 2044 ? RTE_MBUF_DEFAULT_BUF_SIZE : tight_ip_offset + mtu;
}

void check_pool(rte_mempool* pool, uint16_t mtu) {
  const uint16_t room = rte_pktmbuf_data_room_size(pool);
  if (room < RTE_MBUF_DEFAULT_BUF_SIZE || datagram_capacity(pool) < mtu) {
    throw Error(
        "the mbufs of pool {} have a data room of {} bytes, but an MTU of {} needs {}: enlarge "
        "them (in testpmd, --mbuf-size {})",
        pool->name, room, mtu, room_for(mtu), room_for(mtu));
  }
  if ((pool->flags & (RTE_MEMPOOL_F_SP_PUT | RTE_MEMPOOL_F_SC_GET)) != 0) {
    throw Error("pool {} is for one thread, but the control thread uses it too", pool->name);
  }
  if ((rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0) {
    throw Error("pool {} has external buffers: give RX queues an ordinary pool", pool->name);
  }
}

}  // namespace

EthdevPort::EthdevPort(std::string name, const Arguments& arguments)
    : settings_(arguments.interface(std::move(name))),
      load_(adapters_, arguments.embedded_load),
      identity_(adapters_.find(arguments.selector)),
      state_(mac_of(identity_.port_guid)) {
  adapters_.prepare(settings_);
  adapters_.follow({&settings_, 1});
}

void EthdevPort::configure(uint16_t receive_queues, uint16_t send_queues, uint16_t mtu) {
  if (receive_queues == 0) throw Error("it needs an RX queue, by which it learns of its peers");
  receive_queues_ = receive_queues;
  send_queues_ = send_queues;
  state_.shared.mtu.store(mtu);
  const std::lock_guard hold(mutex_);
  state_.queues.grow_to(std::max(receive_queues, send_queues));
}

Receiver& EthdevPort::set_up_receive_queue(uint16_t index, uint16_t descriptors,
                                           rte_mempool* pool) {
  check_pool(pool, state_.shared.mtu.load());
  queues_.at(index).pool = pool;
  queues_.at(index).receives = descriptors;
  return state_.queues[index].rx;
}

Transmitter& EthdevPort::set_up_send_queue(uint16_t index, uint16_t descriptors) {
  queues_.at(index).sends = descriptors;
  return state_.queues[index].tx;
}

void EthdevPort::set_mtu(uint16_t mtu) {
  if (const uint16_t most = link_mtu_.load(); most != 0 && mtu > most) {
    throw Error("{}", fabric::diagnose_small_group(most, mtu).text());
  }
  // A stopped port may yet be given other pools.
  for (size_t index = 0; session_ && index < receive_queues_; ++index) {
    check_pool(queues_[index].pool, mtu);
  }
  state_.shared.mtu.store(mtu);
}

void EthdevPort::start(std::function<void(const LinkStatus&)> on_link) {
  Session::Settings settings{settings_, identity_, {}, receive_queues_};
  settings.on_link = [this, tell = std::move(on_link)](const LinkStatus& link) {
    link_mtu_.store(link.mtu);
    tell(link);
  };
  if (receive_queues_ == 0) throw Error("it is not configured");
  for (size_t queue = 0; queue < std::max(receive_queues_, send_queues_); ++queue) {
    rte_mempool* const pool = queues_[queue % receive_queues_].pool;
    if (pool == nullptr) throw Error("RX queue {} is not set up", queue);
    check_pool(pool, state_.shared.mtu.load());
    const IpoibDepths depths{
        .datagram_receives = queue < receive_queues_ ? queues_[queue].receives : least_descriptors,
        .datagram_sends = queues_[queue].sends,
        .connected_receives = 0,
        .connected_send_buffers = 0};
    settings.supplies.push_back({.pool = pool, .depths = depths});
  }
  const std::lock_guard hold(mutex_);
  session_ = std::make_unique<Session>(std::move(settings), adapters_, load_, state_);
}

void EthdevPort::stop() noexcept {
  const std::lock_guard hold(mutex_);
  if (!session_) return;
  session_->stop();
  of_past_sessions_.add(session_->context());
  session_.reset();
  link_mtu_.store(0);
}

Statistics EthdevPort::totals() const {
  Statistics all = of_past_sessions_;
  all.add(state_);
  if (session_) all.add(session_->context());
  return all;
}

Statistics EthdevPort::statistics() const {
  const std::lock_guard hold(mutex_);
  Statistics since = totals();
  since.subtract(at_reset_);
  return since;
}

void EthdevPort::reset_statistics() {
  const std::lock_guard hold(mutex_);
  at_reset_ = totals();
}

}  // namespace ipoib::net

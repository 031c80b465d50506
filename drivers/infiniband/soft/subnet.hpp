#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "device/infiniband/hca.hpp"
#include "infiniband/soft/dice.hpp"
#include "infiniband/soft/frame_queue.hpp"
#include "infiniband/soft/misuse_log.hpp"
#include "infiniband/soft/types.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib::hca::soft {

struct Qp;
class SoftHca;

inline constexpr size_t pkey_table_size = 128;

// The code for an MTU in bytes, rounded down.
uint8_t mtu_code(uint16_t bytes);

struct Attachment {
  Qp* qp = nullptr;
  Lid mlid{};

  bool operator==(const Attachment&) const = default;
};

struct Port {
  PortIndex index = 0;
  PortSpec spec;
  Gid gid;
  Lid lid{};
  LinkState state = LinkState::active;
  bool present = true;
  bool cabled = true;
  std::array<Pkey, pkey_table_size> pkeys{};
  std::map<Qpn, Qp*> qps;
  std::map<Gid, std::vector<Attachment>> attachments;
  std::atomic<bool> fail_next_send{false};
  std::atomic<uint64_t> overruns{0};  // datagrams that found no receive posted
  bool withholds_last_wqe_events = false;

  std::function<void()> during_qp_commands;  // a test's
  std::vector<SoftHca*> users;               // dead ones too
  SoftHca* cm_owner = nullptr;
  SoftHca* report_owner = nullptr;

  bool is_active() const { return state == LinkState::active; }
  std::optional<uint16_t> index_of(Pkey partition) const;
  // Its entry in the table, or 0.
  Pkey membership_in(Pkey partition) const;
};

// A host as the switch and the SA see it.
struct HostPort {
  Gid gid;
  Lid lid{};
  Pkey pkey;
  uint16_t mtu = 0;
  bool online = true;
};

// What listens at a LID.
struct Station {
  Qpn qpn{};  // a host's UD QP; QP1 for a port or the SM; 0 where the LID is free
  Pkey pkey;  // 0 unless a host is listening
  uint16_t mtu = 0;

  bool is_host() const { return qpn > management_qpn; }
};

// A host's RC QP.
struct HostQp {
  HostIndex host = 0;
  Lid peer_lid{};
  Qpn peer_qpn{};
  uint32_t expected_psn = 0;  // only its peer touches this
  uint16_t path_mtu = 0;
  uint32_t receive_size = 0;
  bool opened_by_host = false;
};

struct Group {
  McMemberRecord record;
  bool permanent = false;
  std::vector<uint8_t> join_states;  // by port
  std::vector<HostIndex> hosts;      // all full members
};

// The state that forwarding reads. A worker reads it under its own domain's lock (its gate), which
// is uncontended; the control thread takes every gate to write it.
struct Subnet : Pinned {
  // Holds every gate. May be nested.
  class Freeze : Pinned {
   public:
    explicit Freeze(Subnet& subnet);
    ~Freeze();

   private:
    Subnet& subnet_;
  };

  explicit Subnet(const Options& chosen);

  Instant now() const noexcept { return clock.load(std::memory_order_relaxed); }
  void lose(Loss reason) noexcept {
    losses[size_t(reason)].fetch_add(1, std::memory_order_relaxed);
  }

  Station station_at(Lid lid) const noexcept {
    return size_t(lid) < stations.size() ? stations[size_t(lid)] : Station{};
  }
  // These three give only what is active or online.
  Port* port_at(Lid lid) noexcept;
  Port* port_with(const Gid& gid) noexcept;
  std::optional<HostIndex> host_at(Lid lid) const noexcept;
  const PartitionSpec* partition(Pkey pkey) const noexcept;
  Group* group(const Gid& mgid) noexcept;

  // The next free LID, so that one just given up stays dead for long. `owner` is an index of
  // `ports` or `hosts`.
  Lid take_lid(Station station, uint32_t owner);
  void free_lid(Lid lid);
  Qpn take_qpn();

  // Whoever calls the Fabric or an Hca holds this, and is "the control thread".
  std::recursive_mutex control;
  Options options;
  Dice dice;
  std::vector<SpinLock*> gates;
  int freeze_depth = 0;
  uint16_t last_lid = 0;
  uint32_t last_qpn = 0x100;
  uint32_t last_serial = 0;
  std::unordered_map<Guid, HostIndex> hosts_by_guid;

  alignas(64) std::vector<Port> ports;
  std::vector<HostPort> hosts;
  std::vector<Station> stations;  // by LID
  std::vector<uint16_t> owners;   // by LID
  std::vector<PartitionSpec> partitions;
  std::unordered_map<Gid, Group, BytewiseHash> groups;
  std::unordered_map<Qpn, HostQp> host_qps;
  Lid sm_lid{};
  bool is_stepped = false;
  uint8_t data_loss_percent = 0;
  uint32_t sample_one_in = 0;  // 0 unless hosts are sinks

  // These are thread-safe without a gate.
  alignas(64) std::atomic<Instant> clock{};
  std::array<std::atomic<uint64_t>, size_t(Loss::injected) + 1> losses{};
  FrameQueue for_hosts;
  std::optional<FrameQueue> samples;
  MisuseLog misuses;
};

}  // namespace ipoib::hca::soft

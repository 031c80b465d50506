#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "linux/netlink.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib::kernel {

struct NeighbourKey {
  int ifindex = 0;
  IpAddress address;

  auto operator<=>(const NeighbourKey&) const = default;
};

// A neighbour entry as the kernel lists it.
struct ListedNeighbour {
  NeighbourKey key;
  MacAddress mac;
  uint16_t state = 0;  // NUD_*
  uint8_t flags = 0;   // NTF_*
  uint8_t protocol = 0;
  bool gone = false;
};

// Also of a proxy entry, whose ifindex is 0 if it holds on every interface.
std::optional<ListedNeighbour> parse_listed_neighbour(const Message& message);

// Keeps the engine's entries in the kernel's neighbour tables, on the host interfaces, and reports
// what others do there. An administrator's entry is never replaced.
//
// Linux does not probe ours, nor count them against gc_thresh3. A router's is PERMANENT, to outlast
// a flush and a loss of carrier. It is also NOARP, which `ip` cannot combine with that: the
// protocol alone would be no mark, as it stays when an administrator replaces the entry.
class TapNeighbours : Pinned {
 public:
  // Entries that one run() writes or reports.
  static constexpr size_t batch = 512;

  struct Wanted {
    MacAddress mac;
    bool is_router = false;
  };
  struct Orders {
    std::vector<int> dropped_links;
    // Whatever an earlier daemon left on these goes, unless it is wanted.
    std::vector<int> new_links;
    std::vector<std::pair<NeighbourKey, std::optional<Wanted>>> entries;
  };

  struct Change {
    enum class Kind : uint8_t {
      permanent,
      no_longer_permanent,
      suggested,  // in a state that ages, as a DHCP server adds it
      flushed,    // one of ours, by an administrator
    };

    NeighbourKey key;
    Kind kind;
    MacAddress mac{};
  };
  struct News {
    std::map<int, MacAddress> link_macs;  // that are new
    std::vector<Change> changes;
    bool has_more_work = false;
  };

  TapNeighbours();

  // Readable when run() has work.
  int fd() const { return events_.fd(); }
  // Waits for RTNL. Any thread may call it, one at a time. Throws Error.
  News run(const Orders& orders);

 private:
  struct Record {
    std::optional<Wanted> wanted;
    std::optional<ListedNeighbour> present;
    std::optional<MacAddress> reported_permanent;
    bool is_overwritten = false;  // `present` is an administrator's, and came just before our write
  };

  void take(const Orders& orders);
  void read_events();
  void read_link(int ifindex);
  void on_link(const Message& message);
  void on_entry(const ListedNeighbour& entry, uint32_t author);
  bool is_automatic(const ListedNeighbour& entry) const;
  void report(const NeighbourKey& key, Record& record);
  void mend(const NeighbourKey& key, Record& record);
  void write(uint16_t type, const ListedNeighbour& entry);
  void mark(const NeighbourKey& key, const Record& record);
  auto records_of(int ifindex);

  Netlink events_;
  Netlink requests_;
  std::map<int, MacAddress> links_;
  std::set<int> unread_links_;
  std::map<NeighbourKey, Record> records_;
  // Those that only list a neighbour come last.
  std::set<std::pair<bool, NeighbourKey>> to_mend_;
  std::set<NeighbourKey> refused_;  // until their link changes
  News news_;
};

}  // namespace ipoib::kernel

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "control/routing/kernel_tables.hpp"
#include "datapath/routing_plan.hpp"

namespace ipoib {

// For an IPv6 table that has routes with a source prefix: a copy for each such prefix, as packets
// from there see it. The workers use them where Linux does not forward IPv6, which is its default.
class SourceTables : Pinned {
 public:
  // Of one table. With more, it gets no copies.
  static constexpr size_t most_sources = 64;

  using Translate = std::function<Route(const kernel::Route&)>;

  SourceTables(Tables& tables, KernelTables& originals) : tables_(tables), originals_(originals) {}

  void set(const kernel::RouteKey& key, const std::optional<kernel::Route>& route,
           const Translate& translate);
  // Makes the copies that are missing, and returns the tables whose routes must be given again.
  std::vector<uint32_t> add_copies();
  // Once they have been. Returns whether planned() has changed.
  bool take_filled();
  bool has_work() const;

  std::vector<RoutingPlan::SourceTable> planned() const;
  // Once the plan that is in force has come from planned().
  void drop_needless();

 private:
  struct Table {
    std::map<IpPrefix, std::vector<IpPrefix>> sources;  // by destination
    std::set<IpPrefix> wanted;
    std::map<IpPrefix, std::unique_ptr<Vrf>> copies;  // by source
    bool has_new_sources = false;
    bool is_changing = false;  // from add_copies() until take_filled()
    bool is_filled = false;
  };

  Tables& tables_;
  KernelTables& originals_;
  std::map<uint32_t, Table> all_;
};

}  // namespace ipoib

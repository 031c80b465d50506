#include "control/routing/source_tables.hpp"

#include <algorithm>

namespace ipoib {
namespace {

// Null if none of the prefix's routes is for those sources.
const kernel::Route* route_from(const IpPrefix& source, const kernel::Route& route) {
  const kernel::Route* best = route.by_source.empty() ? &route : nullptr;
  for (const kernel::Route& each : route.by_source) {
    if (each.from.length > source.length || !each.from.contains(source.address)) continue;
    if (best == nullptr || each.from.length > best->from.length) best = &each;
  }
  return best;
}

}  // namespace

void SourceTables::set(const kernel::RouteKey& key, const std::optional<kernel::Route>& route,
                       const Translate& translate) {
  const bool has_sources = route && !route->by_source.empty();
  if (key.prefix.address.is_v4() || (!has_sources && !all_.contains(key.table))) return;
  Table& table = all_[key.table];
  std::vector<IpPrefix> sources;
  if (has_sources) {
    for (const kernel::Route& each : route->by_source) sources.push_back(each.from);
  }
  table.has_new_sources |= std::exchange(table.sources[key.prefix], sources) != sources;
  if (!has_sources) table.sources.erase(key.prefix);

  for (const auto& [source, copy] : table.copies) {
    const kernel::Route* seen = route ? route_from(source, *route) : nullptr;
    if (seen == nullptr) {
      copy->erase(key.prefix, RouteSource::kernel);
      continue;
    }
    Route translated = translate(*seen);
    translated.source = RouteSource::kernel;
    copy->set(key.prefix, std::move(translated));
  }
}

std::vector<uint32_t> SourceTables::add_copies() {
  std::vector<uint32_t> unfilled;
  for (auto& [id, table] : all_) {
    if (!originals_.has(id)) {
      table.has_new_sources |= !table.sources.empty();
      table.sources.clear();
    }
    if (!std::exchange(table.has_new_sources, false)) continue;
    table.is_changing = true;
    table.wanted.clear();
    for (const auto& [prefix, sources] : table.sources)
      table.wanted.insert(sources.begin(), sources.end());
    if (table.wanted.size() > most_sources) table.wanted.clear();
    if (!table.wanted.empty()) table.wanted.insert(IpPrefix{});  // for all other sources
    const size_t before = table.copies.size();
    for (const IpPrefix& source : table.wanted) {
      if (!table.copies.contains(source)) table.copies[source] = std::make_unique<Vrf>(tables_, "");
    }
    if (table.copies.size() == before) continue;
    table.is_filled = false;
    unfilled.push_back(id);
  }
  return unfilled;
}

bool SourceTables::take_filled() {
  bool any = false;
  for (auto& [id, table] : all_) {
    any |= std::exchange(table.is_changing, false);
    table.is_filled = true;
  }
  return any;
}

bool SourceTables::has_work() const {
  return std::ranges::any_of(all_, [](const auto& entry) {
    return entry.second.has_new_sources || entry.second.is_changing;
  });
}

std::vector<RoutingPlan::SourceTable> SourceTables::planned() const {
  std::vector<RoutingPlan::SourceTable> planned;
  for (const auto& [id, table] : all_) {
    if (!table.is_filled || !originals_.has(id)) continue;
    // In this order, a prefix comes before all that cover it.
    for (auto source = table.wanted.rbegin(); source != table.wanted.rend(); ++source) {
      planned.push_back({&originals_.find(id)->domain(), PrefixPattern(*source),
                         &table.copies.at(*source)->domain()});
    }
  }
  return planned;
}

void SourceTables::drop_needless() {
  for (auto& entry : all_) {
    Table& table = entry.second;
    for (auto& [source, copy] : table.copies) {
      if (!table.wanted.contains(source)) originals_.let_go(std::move(copy));
    }
    std::erase_if(table.copies, [](const auto& copy) { return copy.second == nullptr; });
  }
  std::erase_if(all_, [](const auto& entry) {
    return entry.second.sources.empty() && entry.second.copies.empty();
  });
}

}  // namespace ipoib

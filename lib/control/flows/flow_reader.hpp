#pragma once

#include <memory>
#include <optional>
#include <span>

#include "datapath/flows/lease.hpp"
#include "datapath/workers.hpp"

// Copies out of the workers' lease tables, which only they may read.
namespace ipoib::flows {

struct Flow {
  Lease lease;  // without its addresses
  Tuple before;
  Tuple after;
};

// Reads all tables in slices. What is there throughout is read once.
class FlowReader {
 public:
  explicit FlowReader(Workers& workers);

  bool has_ended() const;
  // Valid until the next call. It is empty while a worker is late.
  std::span<const Flow> next();

 private:
  struct Slice;

  Workers* workers_;
  size_t table_ = 0;  // each worker has one for each Family
  bool is_asked_ = false;
  std::shared_ptr<Slice> slice_;
};

// A leased one if there is one, on any worker that answers in time.
std::optional<Flow> find_flow(Workers& workers, InterfaceId in, const Tuple& tuple);

}  // namespace ipoib::flows

#pragma once

#include <memory>
#include <string>

#include "control/engine.hpp"
#include "manage/api/listing.hpp"
#include "manage/daemon/address_filter.hpp"

namespace ipoib {

// Each direction that the workers know, with any address that the filter wants, and that comes in
// or leaves by the interface, unless that is empty. Then what keeps whole kinds of flow with Linux.
api::Listing list_flows(Engine& engine, std::shared_ptr<const AddressFilter> filter,
                        std::string interface);

}  // namespace ipoib

#include <nlohmann/json.hpp>
#include <thread>

#include "ctl/commands.hpp"

namespace ipoib::ctl {
namespace {

// Asking again changes nothing, and tells how much has been forwarded.
int drain(const Invocation& invocation) {
  constexpr Duration quiet = 2s;
  constexpr Duration patience = 60s;
  api::Json before = invocation.ask();
  for (Duration waited{}; waited < patience; waited += quiet) {
    std::this_thread::sleep_for(quiet);
    api::Json after = invocation.ask();
    if (after.at("transit_packets") <= before.at("transit_packets")) {
      invocation.show({{"drained", true}});
      return EXIT_SUCCESS;
    }
    before = std::move(after);
  }
  throw Error(
      "traffic still crosses this gateway after {} s, so nothing has taken it over: check "
      "keepalived or the routing daemon on its partner, or undo this with `resume`",
      patience / 1s);
}

}  // namespace

Action drain_action() { return {drain}; }

}  // namespace ipoib::ctl

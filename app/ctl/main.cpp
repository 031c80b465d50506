#include <CLI/CLI.hpp>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "api/client.hpp"
#include "api/socket_path.hpp"
#include "base/error.hpp"
#include "base/printable.hpp"
#include "ctl/render.hpp"

namespace ipoib::ctl {
namespace {

constexpr int usage_status = 2;

struct Command {
  const char* name;
  const char* summary;
  const char* alias = nullptr;
};

constexpr std::array commands{
    Command{"status", "The engine and its interfaces"},
    Command{"neighbours", "Addresses resolved by ARP and IPv6 neighbour discovery", "neighbors"},
    Command{"paths", "InfiniBand path records"},
    Command{"groups", "InfiniBand multicast groups"},
    Command{"connections", "Connected-mode peers"},
    Command{"routes", "The forwarding tables"},
    Command{"services", "Proxied hosts, DHCP relays and multicast listeners"},
    Command{"drops", "Dropped packets, by reason"},
    Command{"workers", "Each worker core's load"},
    Command{"reload", "Apply the changes in the configuration file"},
    Command{"drain", "Hand traffic over to other gateways, and wait until it has gone"},
    Command{"resume", "Take traffic again after a drain"},
};

struct Options {
  std::optional<std::string> socket;
  bool json = false;
  api::Request request;
};

void describe(CLI::App& app, Options& options) {
  app.set_version_flag("--version", "dpdk-ipoib-ctl " IPOIB_VERSION);
  app.add_option("--socket", options.socket,
                 "The daemon's control socket (default: your own daemon's, then root's)")
      ->type_name("PATH");
  app.add_flag("--json", options.json, "Print JSON, not tables");
  app.fallthrough();
  app.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App* entry = app.add_subcommand(command.name, command.summary)->group("Commands");
    if (command.alias != nullptr) entry->alias(command.alias);
    entry->callback([&options, &command] { options.request.command = command.name; });
  }
}

api::Json ask(const Options& options) {
  return api::Client(options.socket ? std::vector{*options.socket} : api::socket_search_path())
      .call(options.request);
}

// Asking again changes nothing, and tells how much has been forwarded.
api::Json drain(const Options& options) {
  constexpr Duration quiet = 2s;
  constexpr Duration patience = 60s;
  api::Json before = ask(options);
  for (Duration waited{}; waited < patience; waited += quiet) {
    std::this_thread::sleep_for(quiet);
    api::Json after = ask(options);
    if (after.at("transit_packets") <= before.at("transit_packets")) return {{"drained", true}};
    before = std::move(after);
  }
  throw Error(
      "traffic still crosses this gateway after {} s, so nothing has taken it over: check "
      "keepalived or the routing daemon on its partner, or undo this with `resume`",
      patience / 1s);
}

void show(const Options& options) {
  const api::Json result = options.request.command == "drain" ? drain(options) : ask(options);
  std::cout << (options.json ? result.dump(2, ' ', true) + '\n'
                             : render(result, options.request.command));
  if (!std::cout.flush()) throw Error("cannot write the output: {}", error_text());
}

void complain(std::string_view message) {
  std::cerr << "dpdk-ipoib-ctl: " << printable(message) << '\n';
}

int run(int argc, char** argv) {
  CLI::App app("Inspects and controls a running dpdk-ipoib.", "dpdk-ipoib-ctl");
  Options options;
  describe(app, options);
  try {
    app.parse(argc, argv);
    if (options.request.command.empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(fmt::format("{}; see dpdk-ipoib-ctl --help", error.what()));
    return usage_status;
  }
  show(options);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace ipoib::ctl

int main(int argc, char** argv) {
  try {
    return ipoib::ctl::run(argc, argv);
  } catch (const std::exception& error) {
    ipoib::ctl::complain(error.what());
    return EXIT_FAILURE;
  }
}

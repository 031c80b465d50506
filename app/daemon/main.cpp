#include <CLI/CLI.hpp>
#include <algorithm>
#include <span>

#include "base/error.hpp"
#include "base/log.hpp"
#include "built_in.hpp"
#include "datapath/policy/rule_set.hpp"
#include "device/eal.hpp"
#include "ethernet/eal_options.hpp"
#include "infiniband/adapters.hpp"
#include "manage/daemon/daemon.hpp"

namespace {

using namespace ipoib;

struct CommandLine {
  std::vector<std::string> eal;
  std::vector<std::string> own;
};

// Without `--` the options are EAL's, up to the first of ours.
CommandLine split(std::span<char*> words, const CLI::App& app) {
  const auto separator = std::ranges::find(words, std::string_view("--"));
  if (separator != words.end()) return {{words.begin(), separator}, {separator + 1, words.end()}};
  const auto first_own = std::find_if(words.begin() + 1, words.end(), [&](std::string_view word) {
    return word.starts_with('-') &&
           app.get_option_no_throw(std::string(word.substr(0, word.find('=')))) != nullptr;
  });
  return {{words.begin(), first_own}, {first_own, words.end()}};
}

int run(std::span<char*> words) {
  Daemon::Settings settings{.socket_path = api::default_socket_path()};
  bool check = false;
  CLI::App app("IP over InfiniBand on DPDK: a gateway between InfiniBand, Ethernet and the host.\n",
               "dpdk-ipoib [EAL options] --");
  app.add_option("--config", settings.config_path,
                 "Without a file: ipoib0 on the first InfiniBand port, in the default partition")
      ->type_name("FILE");
  app.add_option("--socket", settings.socket_path,
                 "For dpdk-ipoib-ctl. For root it is /run/dpdk-ipoib/control.sock by default")
      ->type_name("PATH");
  app.add_flag("--check", check, "Check the file and exit");
  app.set_version_flag("--version", "dpdk-ipoib " IPOIB_VERSION);
  app.footer(
      "EAL options are DPDK's: -l 0-7 runs the control core on CPU 0 and 7 workers on the\n"
      "rest, and --no-huge -m 768 does without hugepages.");

  CommandLine line = split(words, app);
  std::ranges::reverse(line.own);
  try {
    app.parse(line.own);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }

  if (check && settings.config_path.empty()) throw Error("--check needs --config FILE");
  settings.config =
      settings.config_path.empty() ? config::defaults() : config::load(settings.config_path);
  if (check) {
    require_built_in_support(settings.config);
    policy::RuleSet::check(settings.config.rules);
    fmt::print("{}: ok\n", settings.config_path);
    return 0;
  }
  const Signals signals;
  const Eal eal(with_options_for(settings.config, std::move(line.eal)));
  Adapters adapters;
  Daemon(settings, built_in_drivers(adapters), &signals).run();
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  return run({argv, size_t(argc)});
} catch (const std::exception& error) {
  log::write(log::Level::error, error.what());
  return 1;
}

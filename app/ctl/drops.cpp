#include "ctl/drops.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "ctl/commands.hpp"
#include "ctl/render.hpp"

namespace ipoib::ctl {
namespace {

int show_drops(const Invocation& invocation) {
  const api::Json report = invocation.ask();
  invocation.json ? invocation.show(report) : print(render_drops(report));
  return EXIT_SUCCESS;
}

}  // namespace

std::string render_drops(const api::Json& report) {
  api::Json by_reason = report;
  std::map<std::string, std::vector<api::Json>> by_interface;
  for (api::Json& row : by_reason) {
    const api::Json interfaces = row.value("interfaces", api::Json::object());
    for (const auto& [name, packets] : interfaces.get_ref<const api::Json::object_t&>()) {
      by_interface[name].push_back(
          {{"interface", name}, {"reason", row.at("reason")}, {"packets", packets}});
    }
    row.erase("interfaces");
  }
  api::Json rows = api::Json::array();
  for (const auto& [name, own] : by_interface) {
    for (const api::Json& row : own) rows.push_back(row);
  }
  return render(by_reason, "drops") + (rows.empty() ? "" : '\n' + render(rows, "drops"));
}

Action drops_action() { return {show_drops}; }

}  // namespace ipoib::ctl

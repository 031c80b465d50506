#include "manage/restart/handover.hpp"

#include "manage/restart/channel.hpp"

namespace ipoib::restart {
namespace {

using api::Json;

// They need not be UTF-8.
Json to_bytes(const std::string& text) { return Json::binary({text.begin(), text.end()}); }

std::string from_bytes(const Json& bytes) {
  return {bytes.get_binary().begin(), bytes.get_binary().end()};
}

}  // namespace

Message Invitation::encode() const {
  Message message;
  message.values() = {{"program", to_bytes(program)},
                      {"trial", is_trial},
                      {"heap_bytes", heap_bytes},
                      {"log", message.attach(log)}};
  return message;
}

Invitation Invitation::decode(Message message) {
  const Json& values = message.values();
  return {.program = from_bytes(values.at("program")),
          .is_trial = values.at("trial"),
          .heap_bytes = values.at("heap_bytes"),
          .log = message.take(values.at("log"))};
}

Message Handover::encode() const {
  Message message;
  Json interfaces = Json::array();
  for (const FileDescriptor& each : host_interfaces) interfaces.push_back(message.attach(each));
  Json clients = Json::array();
  for (const auto& [socket, input] : control.clients) {
    clients.push_back({{"socket", message.attach(socket)}, {"input", to_bytes(input)}});
  }
  message.values() = {{"state", to_bytes(state)},
                      {"sighup", has_had_sighup},
                      {"host_interfaces", std::move(interfaces)},
                      {"metrics", message.attach(metrics)},
                      {"control", message.attach(control.listener)},
                      {"waiting_clients", std::move(clients)},
                      {"client", message.attach(client)},
                      {"lifeline", message.attach(lifeline)}};
  return message;
}

Handover Handover::decode(Message message) {
  const Json& values = message.values();
  Handover handover{.state = from_bytes(values.at("state")),
                    .has_had_sighup = values.at("sighup"),
                    .metrics = message.take(values.at("metrics")),
                    .control = {.listener = message.take(values.at("control"))},
                    .client = message.take(values.at("client")),
                    .lifeline = message.take(values.at("lifeline"))};
  for (const Json& each : values.at("host_interfaces")) {
    handover.host_interfaces.push_back(message.take(each));
  }
  for (const Json& each : values.at("waiting_clients")) {
    handover.control.clients.emplace_back(message.take(each.at("socket")),
                                          from_bytes(each.at("input")));
  }
  return handover;
}

}  // namespace ipoib::restart

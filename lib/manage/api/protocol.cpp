#include "manage/api/protocol.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace ipoib::api {
namespace {

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Not built as an object, which would copy the whole value.
std::string encode_reply(std::string_view key, const Json& value) {
  return fmt::format("{{\"version\":{},\"{}\":{}}}\n", protocol_version, key, dump(value));
}

bool has_our_version(const Json& message) {
  const auto version = message.find("version");
  return version != message.end() && *version == protocol_version;
}

bool refuse_deep_nesting(int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
  if (depth <= max_request_depth) return true;
  throw Error("the request is nested more than {} deep; send a flat object", max_request_depth);
}

}  // namespace

std::string encode_request(const Request& request) {
  return dump({{"version", protocol_version},
               {"command", request.command},
               {"arguments", request.arguments}}) +
         '\n';
}

std::string encode_result(const Json& result) { return encode_reply("result", result); }

std::string encode_error(std::string_view message) { return encode_reply("error", message); }

Request parse_request(std::string_view line) {
  if (line.size() > max_request_size) {
    throw Error("the request is longer than {} bytes; shorten it", max_request_size);
  }
  const Json message = Json::parse(line, refuse_deep_nesting, false);
  const auto command = message.find("command");
  if (command == message.end() || !command->is_string()) {
    throw Error(R"(not a request; send a line such as {{"version":{},"command":"status"}})",
                protocol_version);
  }
  if (!has_our_version(message)) {
    throw Error(
        "the request is not of version {}; use the dpdk-ipoib-ctl that came with the daemon",
        protocol_version);
  }
  const Json arguments = message.value("arguments", Json::array());
  if (!arguments.is_array() || !std::ranges::all_of(arguments, &Json::is_string)) {
    throw Error("the request's arguments are not a list of strings; send them as one");
  }
  return {command->get<std::string>(), arguments.get<std::vector<std::string>>()};
}

Json parse_reply(std::string_view line) {
  Json message = Json::parse(line, nullptr, false);
  if (const auto error = message.find("error"); error != message.end() && error->is_string()) {
    throw Error("{}", error->get<std::string>());
  }
  const auto result = message.find("result");
  if (result == message.end() || !has_our_version(message)) {
    throw Error("the reply is not from dpdk-ipoib's protocol {}; check --socket", protocol_version);
  }
  return std::move(*result);
}

}  // namespace ipoib::api

#include "bench/traffic/results_json.hpp"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "bench/traffic/search.hpp"
#include "bench/traffic/test_packet.hpp"

namespace ipoib::bench {
namespace {

using Json = nlohmann::ordered_json;
// Read with sorted keys, which stays quick however many there are.
using Input = nlohmann::json;

constexpr unsigned format_version = 1;
constexpr size_t max_file_size = size_t{16} << 20;
constexpr double largest_number = 1e18;

constexpr std::pair<const char*, uint64_t Trial::*> counts[] = {
    {"sent", &Trial::sent},
    {"received", &Trial::received},
    {"reordered", &Trial::reordered},
    {"duplicates", &Trial::duplicates},
    {"corrupt", &Trial::corrupt},
    {"split_flows", &Trial::split_flows},
    {"send_drops", &Trial::send_drops},
    {"receive_drops", &Trial::receive_drops},
};

constexpr std::pair<const char*, std::optional<double> Latency::*> percentiles[] = {
    {"min", &Latency::min},    {"p50", &Latency::p50}, {"p99", &Latency::p99},
    {"p99.9", &Latency::p999}, {"max", &Latency::max},
};

Json json_of(const Trial& trial) {
  Json json{{"offered", trial.offered == unpaced ? Json() : Json(trial.offered)},
            {"seconds", trial.seconds},
            {"arrival_seconds", trial.arrival_seconds},
            {"limit", name_of(trial.limit())},
            {"lost", trial.lost()}};
  for (const auto& [key, count] : counts) json[key] = trial.*count;
  json["receiver_overrun"] = trial.receiver_overrun;
  json["own_drop_reasons"] = trial.own_drop_reasons;
  return json;
}

Json json_of(const Measurement& measurement, Test test) {
  Json json{{"direction", name_of(measurement.direction)},
            {"ip", name_of(measurement.family)},
            {"frame_size", measurement.frame_size}};
  if (measurement.trials.empty()) {
    json["not_carried"] = measurement.obstacle;
    return json;
  }
  const Trial& first = measurement.trials.front();
  const auto [rate, limit] = test == Test::throughput
                                 ? conclude(measurement.trials)
                                 : Conclusion{first.arrival_rate(), first.limit()};
  json["packets_per_second"] = rate;
  json["bits_per_second"] = rate * measurement.frame_size * 8;
  json["limit"] = name_of(limit);
  if (measurement.line_rate) json["line_packets_per_second"] = *measurement.line_rate;
  if (test == Test::latency) json["microseconds"] = bench::json_of(measurement.latency);
  for (const Trial& trial : measurement.trials) json["trials"].push_back(json_of(trial));
  return json;
}

const Input& field(const Input& object, const char* key, bool (Input::*is_right)() const noexcept,
                   std::string_view kind) {
  if (!object.contains(key)) throw Error("'{}' is missing", key);
  if (!(object[key].*is_right)()) throw Error("'{}' is not {}", key, kind);
  return object[key];
}

std::string text(const Input& object, const char* key) {
  return field(object, key, &Input::is_string, "text").get<std::string>();
}

bool flag(const Input& object, const char* key) {
  return field(object, key, &Input::is_boolean, "true or false").get<bool>();
}

const Input& list(const Input& object, const char* key) {
  return field(object, key, &Input::is_array, "a list");
}

double number(const Input& object, const char* key, double least = 0,
              double most = largest_number) {
  const auto value = field(object, key, &Input::is_number, "a number").get<double>();
  if (value < least || value > most) throw Error("'{}' is not from {} to {}", key, least, most);
  return value;
}

std::optional<double> number_or_null(const Input& object, const char* key) {
  if (object.contains(key) && object[key].is_null()) return std::nullopt;
  return number(object, key);
}

template <typename Enum>
Enum choice(const Input& object, const char* key, Enum last) {
  const std::string name = text(object, key);
  for (unsigned i = 0; i <= unsigned(last); ++i) {
    if (name_of(Enum(i)) == name) return Enum(i);
  }
  throw Error("'{}' cannot be \"{:.40}\"", key, name);
}

Trial read_trial(const Input& json) {
  Trial trial{.offered = number_or_null(json, "offered").value_or(unpaced),
              .seconds = number(json, "seconds", 1e-3),
              .arrival_seconds = number(json, "arrival_seconds", 1e-3),
              .receiver_overrun = flag(json, "receiver_overrun"),
              .own_drop_reasons = text(json, "own_drop_reasons")};
  for (const auto& [key, count] : counts) trial.*count = uint64_t(number(json, key));
  return trial;
}

Measurement read_measurement(const Input& json, Test test) {
  Measurement measurement{choice(json, "direction", Direction::reflected),
                          choice(json, "ip", Family::ipv6),
                          unsigned(number(json, "frame_size", 64, largest_frame))};
  if (json.contains("not_carried")) {
    measurement.obstacle = text(json, "not_carried");
    return measurement;
  }
  for (const Input& trial : list(json, "trials")) measurement.trials.push_back(read_trial(trial));
  if (measurement.trials.empty()) throw Error("'trials' is empty");
  if (json.contains("line_packets_per_second")) {
    measurement.line_rate = number(json, "line_packets_per_second", 1);
  }
  if (test == Test::latency) {
    const Input& latency = field(json, "microseconds", &Input::is_object, "an object");
    for (const auto& [key, member] : percentiles) {
      measurement.latency.*member = number_or_null(latency, key);
    }
  }
  return measurement;
}

Run read_run(const Input& json) {
  if (number(json, "format") != format_version) throw Error("'format' is not {}", format_version);
  Run run{.test = choice(json, "test", Test::latency),
          .label = text(json, "label"),
          .started = text(json, "started"),
          .near = text(json, "near"),
          .far = text(json, "far"),
          .workers = unsigned(number(json, "workers", 1, UINT16_MAX)),
          .flows = unsigned(number(json, "flows", 1, max_flows)),
          .warm_up_lost = uint64_t(number(json, "warm_up_lost")),
          .interrupted = flag(json, "interrupted")};
  for (const Input& result : list(json, "results")) {
    try {
      run.measurements.push_back(read_measurement(result, run.test));
    } catch (const Error& error) {
      throw Error("result {}: {}", run.measurements.size() + 1, error.what());
    }
  }
  return run;
}

}  // namespace

Json json_of(const Latency& latency) {
  Json json;
  for (const auto& [key, member] : percentiles) {
    const std::optional<double> value = latency.*member;
    json[key] = value ? Json(*value) : Json();
  }
  return json;
}

std::string printed(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string to_json(const Run& run) {
  Json json{{"format", format_version},
            {"test", name_of(run.test)},
            {"label", run.label},
            {"started", run.started},
            {"near", run.near},
            {"far", run.far},
            {"workers", run.workers},
            {"flows", run.flows},
            {"warm_up_lost", run.warm_up_lost},
            {"interrupted", run.interrupted},
            {"results", Json::array()}};
  for (const Measurement& each : run.measurements)
    json["results"].push_back(json_of(each, run.test));
  return printed(json);
}

Run parse_run(std::string_view text, std::string_view file_name) {
  constexpr std::string_view remedy = "give what `throughput --json` or `latency --json` printed";
  try {
    return read_run(Input::parse(text));
  } catch (const Input::exception& error) {
    const std::string_view cause = error.what();
    throw Error("{} is not JSON: {:.200}; {}", file_name, cause.substr(cause.find(' ') + 1),
                remedy);
  } catch (const Error& error) {
    throw Error("{}: {}; {}", file_name, error.what(), remedy);
  }
}

Run load_run(const std::string& path) {
  // First, since even an allocation that succeeds may set errno.
  std::string text(max_file_size + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), std::streamsize(text.size()));
  if (size_t(file.gcount()) > max_file_size) {
    throw Error("{} is over {} MiB, which no result is", path, max_file_size >> 20);
  }
  if (!file.eof()) throw Error("cannot read {}: {}", path, error_text());
  text.resize(file.gcount());
  return parse_run(text, path);
}

}  // namespace ipoib::bench

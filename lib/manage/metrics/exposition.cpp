#include <fmt/core.h>

#include "manage/metrics/metrics.hpp"

namespace ipoib::monitoring {
namespace {

void append_escaped(std::string& text, std::string_view value) {
  for (const char letter : value) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
}

void append_sample(std::string& text, const Metric& metric, const Sample& sample) {
  text += metric.name;
  for (size_t i = 0; i < metric.labels.size(); ++i) {
    text.append(i == 0 ? "{" : ",").append(metric.labels[i]).append("=\"");
    append_escaped(text, sample.labels.at(i));
    text += '"';
  }
  text.append(metric.labels.empty() ? " " : "} ").append(metric.text_of(sample.value)) += '\n';
}

}  // namespace

std::string Metric::text_of(uint64_t value) const {
  constexpr uint64_t billion = 1'000'000'000;
  return is_time() ? fmt::format("{}.{:09}", value / billion, value % billion)
                   : std::to_string(value);
}

std::string exposition(const Snapshot& snapshot) {
  std::string text;
  for (size_t i = 0; i < snapshot.size(); ++i) {
    const Metric& metric = metrics()[i];
    if (snapshot[i].empty()) continue;
    text +=
        fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", metric.name, metric.help, metric.type());
    for (const Sample& sample : snapshot[i]) append_sample(text, metric, sample);
  }
  return text;
}

}  // namespace ipoib::monitoring

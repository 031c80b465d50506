#include "bench/traffic/chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "base/printable.hpp"

namespace ipoib::bench {
namespace {

constexpr double row_width = 1050, height = 290;
constexpr double left = 52, top = 36, bottom = height - 44;
constexpr double inset = 16, margin = 8;
constexpr double closest_labels = 34;

constexpr std::array<std::string_view, 4> marker_shapes{"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
                                                        "m-3.5-3.5h7v7h-7z", "m0-5l5 5l-5 5l-5-5z",
                                                        "m0-5l4.5 8.5h-9z"};

// Frame sizes are logarithmic. Values start at 0 and end on a round number.
class Axes {
 public:
  Axes(const Chart& chart, double width) : right_(width - margin) {
    double highest = 0;
    for (const Chart::Line& line : chart.lines) {
      for (const Chart::Point& point : line.points) {
        sizes_.insert(point.frame_size);
        highest = std::max(highest, point.value);
      }
    }
    if (highest < 1e-9) highest = 5;
    const double decade = std::pow(10, std::floor(std::log10(highest / 5)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * decade * 5 >= highest * 0.999) step_ = multiple * decade;
    }
    steps_ = int(std::ceil(highest * 0.999 / step_));
  }

  double x(unsigned size) const {
    if (sizes_.size() == 1) return (left + right_) / 2;
    const double least = *sizes_.begin();
    const double share = std::log(size / least) / std::log(*sizes_.rbegin() / least);
    return left + inset + share * (right_ - left - 2 * inset);
  }
  double y(double value) const { return bottom - value / (step_ * steps_) * (bottom - top); }

  std::string draw() const {
    std::string svg;
    for (int i = 0; i <= steps_; ++i) {
      svg += fmt::format(
          R"(<path class="{}" d="M{} {:.1f}H{}"/><text x="{}" y="{:.1f}" text-anchor="end">{}</text>)",
          i == 0 ? "axis" : "grid", left, y(i * step_), right_, left - 8, y(i * step_) + 4,
          with_prefix(i * step_));
    }
    double last_label = right_ + closest_labels;
    for (const unsigned size : std::views::reverse(sizes_)) {
      svg += fmt::format(R"(<path class="axis" d="M{:.1f} {}v4"/>)", x(size), bottom);
      if (last_label - x(size) < closest_labels) continue;
      last_label = x(size);
      svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", last_label,
                         bottom + 18, size);
    }
    return svg + fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">Frame size, bytes</text>)",
                             (left + right_) / 2, height - 6);
  }

  static std::string with_prefix(double value) {
    if (value >= 1e9) return fmt::format("{:.4g}G", value / 1e9);
    if (value >= 1e6) return fmt::format("{:.4g}M", value / 1e6);
    return value >= 1e3 ? fmt::format("{:.4g}k", value / 1e3) : fmt::format("{:.4g}", value);
  }

 private:
  double right_;
  std::set<unsigned> sizes_;
  double step_ = 1;
  int steps_ = 1;
};

std::string marker(size_t run, double x, double y, bool is_hollow, std::string_view tip) {
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}{}"><title>{}</title></path>)",
                     is_hollow ? "hollow" : "solid", x, y,
                     marker_shapes[run % marker_shapes.size()], escape_html(tip));
}

std::string draw(Chart::Line line, const Axes& axes) {
  std::ranges::sort(line.points, {}, &Chart::Point::frame_size);
  std::string corners;
  std::string markers;
  for (const Chart::Point& point : line.points) {
    const double x = axes.x(point.frame_size);
    const double y = axes.y(point.value);
    corners += fmt::format("{:.1f},{:.1f} ", x, y);
    markers += marker(line.run, x, y, point.is_hollow,
                      fmt::format("{:.80}: {} at {} bytes", line.label,
                                  Axes::with_prefix(point.value), point.frame_size));
  }
  return fmt::format(R"(<g class="run{}"><polyline points="{}"/>{}</g>)", line.run, corners,
                     markers);
}

}  // namespace

std::string to_svg(const Chart& chart, size_t in_row) {
  const double width = row_width / double(in_row);
  const Axes axes(chart, width);
  std::string svg =
      fmt::format(R"(<svg class="chart" viewBox="0 0 {0} {1}" role="img" aria-label="{2}">)"
                  R"(<text class="title" x="8" y="18">{2}</text>{3})",
                  width, height, escape_html(chart.title), axes.draw());
  for (const Chart::Line& line : chart.lines) svg += draw(line, axes);
  return svg + "</svg>\n";
}

std::string swatch(size_t run, bool is_hollow) {
  return fmt::format(
      R"(<svg class="swatch" viewBox="0 0 28 14"><g class="run{}"><polyline points="0,7 28,7"/>{}</g></svg>)",
      run, marker(run, 14, 7, is_hollow, ""));
}

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    const bool is_special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    escaped += is_special ? fmt::format("&#{};", int(letter)) : std::string(1, letter);
  }
  return escaped;
}

}  // namespace ipoib::bench

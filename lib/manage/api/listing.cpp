#include "manage/api/listing.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

namespace ipoib::api {

void Listing::add_table(std::string name) {
  parts_.push_back({std::move(name), [](Json& /*rows*/) { return false; }});
}

void Listing::add(Source source) { parts_.push_back({parts_.back().table, std::move(source)}); }

void Listing::next_slice(const RowHandler& on_rows) {
  for (size_t count = 0; !parts_.empty() && count < rows_per_slice; parts_.pop_front()) {
    Json rows = Json::array();
    const bool has_more = parts_.front().source(rows);
    on_rows(parts_.front().table, rows);
    if (has_more) return;
    count += rows.size();
  }
}

std::string ListingEncoder::add(const std::string& table, const Json& rows) {
  std::string text;
  if (table_ != table) {
    if (table_) text = end_of_table() + ',';
    if (!table.empty()) {
      text += fmt::format("{}{}{}:{}", table_ ? "" : "{", new_line(1), Json(table).dump(),
                          is_indented_ ? " " : "");
    }
    text += '[';
    table_ = table;
    has_rows_ = false;
  }
  if (rows.empty()) return text;
  if (std::exchange(has_rows_, true)) text += ',';

  const std::string array =
      rows.dump(is_indented_ ? 2 : -1, ' ', is_indented_, Json::error_handler_t::replace);
  const auto items = std::string_view(array).substr(1, array.size() - 2 - new_line(0).size());
  if (table.empty()) return text.append(items);
  for (const char letter : items) {
    text += letter;
    if (letter == '\n') text += "  ";
  }
  return text;
}

std::string ListingEncoder::finish() const {
  return table_ == "" ? end_of_table() : end_of_table() + new_line(0) + '}';
}

std::string ListingEncoder::new_line(size_t depth) const {
  return is_indented_ ? fmt::format("\n{:{}}", "", 2 * depth) : "";
}

std::string ListingEncoder::end_of_table() const {
  return (has_rows_ ? new_line(table_ == "" ? 0 : 1) : "") + ']';
}

}  // namespace ipoib::api

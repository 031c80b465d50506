#include "ctl/render.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/printable.hpp"

namespace ipoib::ctl {
namespace {

using api::Json;
using Column = ListingRenderer::Column;

constexpr std::string_view problem_key = "problem";
constexpr std::string_view nothing = "-";

std::string scalar_text(const Json& value) {
  if (value.is_null()) return std::string(nothing);
  if (value.is_string()) return printable(value.get_ref<const std::string&>());
  return printable(value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string cell_text(const Json& value) {
  std::string text;
  if (value.is_array()) {
    for (const Json& item : value) text.append(text.empty() ? "" : ",").append(scalar_text(item));
  } else {
    text = scalar_text(value);
  }
  return text.empty() ? std::string(nothing) : text;
}

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string heading(std::string_view key) {
  std::string text(key);
  for (char& letter : text) {
    if (letter >= 'a' && letter <= 'z') letter = char(letter - 'a' + 'A');
  }
  return printable(text);
}

bool is_table(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, &Json::is_object);
}

void fill(Column& column, const Json& rows) {
  column.cells = {heading(column.key)};
  for (const Json& row : rows) {
    const auto value = row.find(column.key);
    const bool is_absent = value == row.end() || value->is_null();
    column.cells.push_back(is_absent ? std::string(nothing) : cell_text(*value));
    if (!is_absent && !value->is_number()) column.is_numeric = false;
  }
  for (const std::string& cell : column.cells)
    column.width = std::max(column.width, width_of(cell));
}

// Returns whether there are new columns.
bool fill(std::vector<Column>& columns, const Json& rows) {
  const size_t known = columns.size();
  for (const Json& row : rows) {
    for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
      if (key == problem_key || std::ranges::find(columns, key, &Column::key) != columns.end()) {
        continue;
      }
      columns.push_back({.key = key});
    }
  }
  for (Column& column : columns) fill(column, rows);
  return columns.size() > known;
}

std::string table_line(const std::vector<Column>& columns, size_t index) {
  std::string line;
  for (const Column& column : columns) {
    const std::string& cell = column.cells[index];
    const std::string padding(column.width - width_of(cell), ' ');
    line += column.is_numeric ? padding + cell : cell + padding;
    line += "  ";
  }
  line.erase(line.find_last_not_of(' ') + 1);
  return line + '\n';
}

std::string table_page(std::vector<Column>& columns, const Json& rows) {
  const bool is_first = columns.empty();
  std::string text;
  if (fill(columns, rows)) text = (is_first ? "" : "\n") + table_line(columns, 0);
  for (size_t i = 1; i <= rows.size() && !columns.empty(); ++i) text += table_line(columns, i);
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto problem = rows[i].find(problem_key);
    if (problem == rows[i].end() || cell_text(*problem) == nothing) continue;
    if (!columns.empty()) text += columns.front().cells[i + 1] + ": ";
    text += cell_text(*problem) + '\n';
  }
  return text;
}

std::string summary(const Json& object) {
  const auto& members = object.get_ref<const Json::object_t&>();
  std::string text;
  for (const auto& [key, value] : members) {
    if (!is_table(value)) text += fmt::format("{}: {}\n", printable(key), cell_text(value));
  }
  ListingRenderer renderer("");
  std::string tables;
  for (const auto& [key, value] : members) {
    if (is_table(value)) tables += renderer.add(key, value);
  }
  return text + (text.empty() || tables.empty() ? "" : "\n") + tables;
}

}  // namespace

std::string render(const Json& result, std::string_view subject) {
  if (is_table(result)) return ListingRenderer(subject).add("", result);
  if (result.is_object()) return summary(result);
  return result.is_null() ? "" : cell_text(result) + '\n';
}

std::string ListingRenderer::add(const std::string& table, const Json& rows) {
  if (table_ == table) return table_page(columns_, rows);
  std::string text = table_ ? "\n" : "";
  table_ = table;
  columns_.clear();
  if (rows.empty())
    return fmt::format("{}no {}\n", text, printable(table.empty() ? subject_ : table));
  if (!table.empty()) text += printable(table) + ":\n";
  return text + table_page(columns_, rows);
}

}  // namespace ipoib::ctl

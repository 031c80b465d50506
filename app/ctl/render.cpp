#include "ctl/render.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/printable.hpp"

namespace ipoib::ctl {
namespace {

using api::Json;

constexpr std::string_view problem_key = "problem";
constexpr std::string_view nothing = "-";

struct Column {
  std::string key;
  size_t width = 0;
  bool is_numeric = true;
  std::vector<std::string> cells;  // the heading first
};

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
  column.cells.push_back(heading(column.key));
  for (const Json& row : rows) {
    const auto value = row.find(column.key);
    const bool is_absent = value == row.end() || value->is_null();
    column.cells.push_back(is_absent ? std::string(nothing) : cell_text(*value));
    if (!is_absent && !value->is_number()) column.is_numeric = false;
  }
  for (const std::string& cell : column.cells)
    column.width = std::max(column.width, width_of(cell));
}

std::vector<Column> columns_of(const Json& rows) {
  std::vector<Column> columns;
  for (const Json& row : rows) {
    for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
      if (key == problem_key || std::ranges::count(columns, key, &Column::key) != 0) continue;
      fill(columns.emplace_back(Column{.key = key}), rows);
    }
  }
  return columns;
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

std::string table(const Json& rows, std::string_view subject) {
  if (rows.empty()) return fmt::format("no {}\n", printable(subject));
  const std::vector<Column> columns = columns_of(rows);
  std::string text;
  for (size_t i = 0; i <= rows.size() && !columns.empty(); ++i) text += table_line(columns, i);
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
  for (const auto& [key, value] : members) {
    if (!is_table(value)) continue;
    if (!text.empty()) text += '\n';
    if (!value.empty()) text += printable(key) + ":\n";
    text += table(value, key);
  }
  return text;
}

}  // namespace

std::string render(const Json& result, std::string_view subject) {
  if (is_table(result)) return table(result, subject);
  if (result.is_object()) return summary(result);
  return result.is_null() ? "" : cell_text(result) + '\n';
}

}  // namespace ipoib::ctl

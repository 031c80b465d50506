#include "ctl/render.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/printable.hpp"
#include "ctl/cells.hpp"

namespace ipoib::ctl {
namespace {

using api::Json;
using Column = ListingRenderer::Column;

constexpr std::string_view problem_key = "problem";
constexpr size_t column_gap = 2;

bool is_table(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, &Json::is_object);
}

// Returns whether it has its first value.
bool fill(Column& column, const Json& rows) {
  column.cells = {heading_of(column.key)};
  bool has_value = false;
  for (const Json& row : rows) {
    const auto value = row.find(column.key);
    const bool is_absent = value == row.end() || value->is_null();
    column.cells.push_back(is_absent ? std::string(empty_cell) : cell_text(column.key, *value));
    has_value |= column.cells.back() != empty_cell;
    if (!is_absent && !value->is_number()) column.is_numeric = false;
  }
  const bool was_hidden = column.width == 0;
  if (was_hidden && !has_value) return false;
  for (const std::string& cell : column.cells) {
    column.width = std::max(column.width, width_of(cell));
  }
  return was_hidden;
}

// Returns whether there are new columns.
bool fill(std::vector<Column>& columns, const Json& rows) {
  for (const Json& row : rows) {
    for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
      if (key == problem_key || std::ranges::find(columns, key, &Column::key) != columns.end()) {
        continue;
      }
      columns.push_back({.key = key});
    }
  }
  bool has_new = false;
  for (Column& column : columns) has_new |= fill(column, rows);
  return has_new;
}

// First the columns that can break between words, and then the widest.
void narrow(std::vector<Column>& columns) {
  const auto slack = [](const Column& column) {
    size_t least = 0;
    for (const std::string& cell : column.cells) least = std::max(least, least_width_of(cell));
    const bool can_break = !column.is_numeric && column.width > least;
    return std::pair(can_break, column.width);
  };
  size_t total = 0;
  for (const Column& column : columns) total += column.width == 0 ? 0 : column.width + column_gap;
  for (; total > terminal_width + column_gap; --total) {
    --std::ranges::max_element(columns, {}, slack)->width;
  }
}

// More than one line if a cell is wider than its column.
std::string table_row(const std::vector<Column>& columns, size_t index) {
  std::vector<std::string> lines(1);
  size_t offset = 0;
  for (const Column& column : columns) {
    if (column.width == 0) continue;
    const std::string& cell = column.cells[index];
    const auto parts =
        width_of(cell) <= column.width ? std::vector{cell} : wrap(cell, column.width);
    lines.resize(std::max(lines.size(), parts.size()));
    for (size_t i = 0; i < parts.size(); ++i) {
      const size_t start = offset + (column.is_numeric ? column.width - width_of(parts[i]) : 0);
      lines[i].append(start - width_of(lines[i]), ' ').append(parts[i]);
    }
    offset += column.width + column_gap;
  }
  std::string text;
  for (const std::string& line : lines) text.append(line) += '\n';
  return text;
}

std::vector<std::string> problems_of(const std::vector<Column>& columns, const Json& rows) {
  std::vector<std::string> problems;
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto problem = rows[i].find(problem_key);
    if (problem == rows[i].end() || cell_text("", *problem) == empty_cell) continue;
    const std::string subject = columns.empty() ? "" : columns.front().cells[i + 1] + ": ";
    problems.push_back(subject + cell_text("", *problem));
  }
  return problems;
}

std::string table_page(std::vector<Column>& columns, const Json& rows) {
  const bool is_first = columns.empty();
  std::string text;
  if (fill(columns, rows)) text = (is_first ? "" : "\n") + table_row(columns, 0);
  for (size_t i = 1; i <= rows.size() && !columns.empty(); ++i) text += table_row(columns, i);
  for (const std::string& problem : problems_of(columns, rows)) text += problem + '\n';
  return text;
}

std::string summary(const Json& object) {
  const auto& members = object.get_ref<const Json::object_t&>();
  std::string text;
  for (const auto& [key, value] : members) {
    if (!is_table(value)) text += fmt::format("{}: {}\n", printable(key), cell_text(key, value));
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
  return result.is_null() ? "" : cell_text("", result) + '\n';
}

Json selected(const Json& row, std::initializer_list<const char*> keys, Json view) {
  for (const char* key : keys) view[key] = row.value(key, Json());
  return view;
}

std::string fitted_table(const Json& rows) {
  std::vector<Column> columns;
  if (!fill(columns, rows)) return "";
  narrow(columns);
  std::string text;
  for (size_t i = 0; i <= rows.size(); ++i) text += table_row(columns, i);
  for (const std::string& problem : problems_of(columns, rows)) text += fitted_text(problem);
  return text;
}

std::string fitted_text(std::string_view text) {
  constexpr std::string_view indent = "  ";
  std::string fitted;
  for (const std::string& line : wrap(text, terminal_width - indent.size())) {
    fitted.append(fitted.empty() ? "" : indent).append(line) += '\n';
  }
  return fitted;
}

std::string ListingRenderer::add(const std::string& table, const Json& rows) {
  if (table_ == table) return table_page(columns_, rows);
  if (rows.empty() && table == exceptions_) return "";
  std::string text = table_ ? "\n" : "";
  table_ = table;
  columns_.clear();
  if (rows.empty())
    return fmt::format("{}no {}\n", text, printable(table.empty() ? subject_ : table));
  if (!table.empty()) text += printable(table) + ":\n";
  return text + table_page(columns_, rows);
}

}  // namespace ipoib::ctl

#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "manage/api/protocol.hpp"

namespace ipoib::ctl {

inline constexpr size_t terminal_width = 100;

// Any result as text for a terminal. An array of objects is a table, with each row's "problem"
// under it, and no column that is empty throughout. An object is `key: value` lines, then a titled
// table for each such array in it. `subject` is a plural, for "no neighbours".
std::string render(const api::Json& result, std::string_view subject);

// Adds those keys of a row to `view`. It has each, so that the columns' order does not depend on
// which row comes first.
api::Json selected(const api::Json& row, std::initializer_list<const char*> keys, api::Json view);

// A table, and a sentence, in lines of at most `terminal_width`.
std::string fitted_table(const api::Json& rows);
std::string fitted_text(std::string_view text);

// Renders a listing, a page at a time. Columns widen when a later page needs it, and the
// headings are repeated if it brings a new column.
class ListingRenderer {
 public:
  struct Column {
    std::string key;
    size_t width = 0;  // 0 until it has had a value
    bool is_numeric = true;
    std::vector<std::string> cells;  // of one page, after the heading
  };

  // `exceptions` names a table that is left out when it is empty.
  explicit ListingRenderer(std::string_view subject, std::optional<std::string> exceptions = {})
      : subject_(subject), exceptions_(std::move(exceptions)) {}

  std::string add(const std::string& table, const api::Json& rows);

 private:
  std::string subject_;
  std::optional<std::string> exceptions_;
  std::optional<std::string> table_;
  std::vector<Column> columns_;
};

}  // namespace ipoib::ctl

#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "manage/api/protocol.hpp"

namespace ipoib::api {

// A result that may be too large to hold or to make at once. It is one table, which is an array of
// objects, or an object of named tables.
class Listing {
 public:
  static constexpr size_t rows_per_slice = 256;

  // Appends its next rows to the array: up to about a slice, or none. False once it has ended.
  using Source = std::function<bool(Json& rows)>;

  // The only table has no name.
  explicit Listing(std::string first_table = "") { add_table(std::move(first_table)); }
  void add_table(std::string name);
  // To the last table.
  void add(Source source);

  bool has_ended() const { return parts_.empty(); }
  // The same table may take many slices, and takes at least one.
  void next_slice(const RowHandler& on_rows);

 private:
  struct Part {
    std::string table;
    Source source;
  };

  std::deque<Part> parts_;
};

// The pieces that it returns add up to what Json::dump() makes of the whole listing.
class ListingEncoder {
 public:
  enum class Style : uint8_t { compact, indented };

  explicit ListingEncoder(Style style) : is_indented_(style == Style::indented) {}

  std::string add(const std::string& table, const Json& rows);
  std::string finish() const;

 private:
  std::string new_line(size_t depth) const;
  std::string end_of_table() const;

  bool is_indented_;
  std::optional<std::string> table_;
  bool has_rows_ = false;
};

}  // namespace ipoib::api

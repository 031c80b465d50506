#include "config/document.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "config/config.hpp"

namespace ipoib::config {
namespace {

// toml++ recurses on each part of a dotted key, and searches lists of the dotted keys and of the
// table names that it has seen. With our copy, each value also takes 300 bytes. Its limits cover
// none of that, so ours are checked before it runs.
class LimitCheck {
 public:
  explicit LimitCheck(std::string_view text) : text_(text) {}

  void run() {
    for (; at_ < text_.size(); ++at_) {
      switch (text_[at_]) {
        case '#': at_ = std::min(text_.find('\n', at_), text_.size()) - 1; break;
        case '"':
        case '\'': skip_string(); break;
        case '.': ++dots_; break;
        case '[':
        case '{': open(); break;
        case ']':
        case '}': close(); break;
        case '=': end_key(); [[fallthrough]];
        case ',': count_value(); break;
        case '\n':
          dots_ = 0;
          in_value_ = in_value_ && depth_ > 0;
          break;
        default: break;
      }
    }
  }

 private:
  static constexpr size_t max_key_dots = 1000;
  static constexpr size_t max_table_names = 100;

  uint32_t line() const { return 1 + std::ranges::count(text_.substr(0, at_), '\n'); }

  void skip_string() {
    const char quote = text_[at_];
    const std::string triple(3, quote);
    const bool multi_line = text_.substr(at_).starts_with(triple);
    for (at_ += multi_line ? 3 : 1; at_ < text_.size(); ++at_) {
      if (quote == '"' && text_[at_] == '\\') {
        ++at_;
      } else if (!multi_line && (text_[at_] == quote || text_[at_] == '\n')) {
        return;
      } else if (multi_line && text_.substr(at_).starts_with(triple)) {
        at_ = std::min(text_.find_first_not_of(quote, at_), text_.size()) - 1;
        return;
      }
    }
  }

  void open() {
    if (depth_ == 0 && !in_value_) header_ = at_;
    if (++depth_ > max_nesting) refuse_nesting();
    // A list's first item has no comma to be counted by.
    if (in_value_ && text_[at_] == '[' && ++lists_ > max_lists) {
      throw Mistake(line(), "over {} lists; is this the right file?", max_lists);
    }
  }

  void close() {
    if (depth_ == 0) return;
    --depth_;
    if (depth_ > 0 || in_value_) return;
    end_key();
    count_value();
    in_value_ = false;
    table_names_.insert(text_.substr(header_, at_ - header_));
    if (table_names_.size() > max_table_names) {
      throw Mistake(line(), "over {} different table names; is this the right file?",
                    max_table_names);
    }
  }

  void end_key() {
    if (dots_ >= max_nesting) refuse_nesting();
    key_dots_ += dots_;
    if (key_dots_ > max_key_dots) {
      throw Mistake(line(), "over {} dots in keys; is this the right file?", max_key_dots);
    }
    in_value_ = true;
  }

  void count_value() {
    dots_ = 0;
    if (++values_ > max_values) {
      throw Mistake(line(), "over {} values; let a routing daemon install the routes", max_values);
    }
  }

  [[noreturn]] void refuse_nesting() const {
    throw Mistake(line(), "nested more than {} deep; check the brackets and dots", max_nesting);
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t depth_ = 0;
  size_t header_ = 0;
  size_t dots_ = 0;
  size_t key_dots_ = 0;
  size_t values_ = 0;
  size_t lists_ = 0;
  bool in_value_ = false;
  std::set<std::string_view> table_names_;
};

std::string scalar_text(const toml::node& node) {
  if (const auto* string = node.as_string()) return string->get();
  if (const auto* integer = node.as_integer()) {
    const bool is_hexadecimal = integer->flags() == toml::value_flags::format_as_hexadecimal;
    return is_hexadecimal ? fmt::format("{:#x}", integer->get()) : std::to_string(integer->get());
  }
  std::ostringstream text;
  text << toml::toml_formatter(node);
  return text.str();
}

// LimitCheck bounds the recursion.
Value convert(const toml::node& node, std::string_view key) {
  Value value{.line = std::max(node.source().begin.line, 1U), .key = std::string(key)};
  if (const auto* table = node.as_table()) {
    value.kind = Value::Kind::table;
    value.items.reserve(table->size());
    for (const auto& [name, member] : *table) value.items.push_back(convert(member, name.str()));
    std::ranges::sort(value.items, {},
                      [](const Value& item) { return std::tie(item.line, item.key); });
  } else if (const auto* array = node.as_array()) {
    value.kind = Value::Kind::list;
    value.items.reserve(array->size());
    // Clipped, or a long key would be copied for each item of a long list.
    for (const toml::node& item : *array) value.items.push_back(convert(item, key.substr(0, 32)));
  } else {
    value.text = scalar_text(node);
  }
  return value;
}

std::string_view syntax_remedy(std::string_view cause) {
  const auto mentions = [cause](std::string_view words) {
    return cause.find(words) != std::string_view::npos;
  };
  if (mentions("utf-8")) return "save the file as UTF-8";
  if (mentions(R"(after '\r')")) return "save the file with LF or CRLF line ends";
  if (mentions(R"(\u00A0)")) return "replace the no-break space with a plain one";
  if (mentions("'`'")) return "remove the backquotes that came with pasted text";
  if (mentions("redefine") && mentions("table header")) {
    return "give each repeated table double brackets, as in [[infiniband]]";
  }
  if (mentions("redefine")) return "give a key once, and start each entry with its own [[header]]";
  if (mentions("boolean")) return "write true or false in lower case, and put text in quotes";
  return R"(write key = "text" in straight quotes, lists as ["a", "b"], and comments after #)";
}

}  // namespace

Value parse_document(std::string_view text) {
  if (text.size() > max_file_size) {
    throw Mistake(1, "the file is larger than {} MiB; let a routing daemon install the routes",
                  max_file_size >> 20);
  }
  if (text.substr(0, 8).find('\0') != std::string_view::npos) {
    throw Mistake(1, "the file is UTF-16, UTF-32 or not text; save it as UTF-8");
  }
  LimitCheck(text).run();
  try {
    return convert(toml::parse(text), "");
  } catch (const toml::parse_error& error) {
    const std::string_view cause = error.description();
    throw Mistake(std::max(error.source().begin.line, 1U), "not valid TOML ({}); {}", cause,
                  syntax_remedy(cause));
  }
}

}  // namespace ipoib::config

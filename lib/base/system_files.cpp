#include "base/system_files.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace ipoib {

std::vector<Path> children_of(const Path& folder) {
  std::vector<Path> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry);
       entry.increment(error)) {
    children.push_back(entry->path());
  }
  std::ranges::sort(children);
  return children;
}

std::string text_in(const Path& file, std::string_view label) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(label)) return line.erase(0, line.find_first_not_of(" \t", label.size()));
  }
  return {};
}

std::optional<uint64_t> number_in(const Path& file, std::string_view label, int base) {
  const std::string text = text_in(file, label);
  char* end = nullptr;
  const uint64_t number = std::strtoull(text.c_str(), &end, base);
  return end == text.c_str() ? std::nullopt : std::optional(number);
}

}  // namespace ipoib

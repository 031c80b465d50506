#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Reading /sys and /proc, where anything may be missing or vanish, so nothing here throws.
namespace ipoib {

using Path = std::filesystem::path;

// Sorted.
std::vector<Path> children_of(const Path& folder);
// The rest of the first line that starts with `label`, without the space before it.
std::string text_in(const Path& file, std::string_view label = "");
// The number at the start of that text. Base 0 takes "0x" for hexadecimal.
std::optional<uint64_t> number_in(const Path& file, std::string_view label = "", int base = 0);

}  // namespace ipoib

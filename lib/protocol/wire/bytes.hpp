#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

namespace ipoib {

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

// A big-endian field with no alignment, so that wire structs need no packing.
template <typename T, size_t Size = sizeof(T)>
class BigEndian {
 public:
  BigEndian() = default;
  constexpr BigEndian(T value) {
    for (size_t i = 0; i < Size; ++i) bytes_[i] = uint8_t(value >> (8 * (Size - 1 - i)));
  }
  constexpr operator T() const {
    T value = 0;
    for (size_t i = 0; i < Size; ++i) value |= T(T(bytes_[i]) << (8 * (Size - 1 - i)));
    return value;
  }

 private:
  std::array<uint8_t, Size> bytes_;
};

using Be16 = BigEndian<uint16_t>;
using Be24 = BigEndian<uint32_t, 3>;
using Be32 = BigEndian<uint32_t>;
using Be64 = BigEndian<uint64_t>;

template <typename T>
T load(const void* from) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

template <typename T>
void store(void* to, const T& value) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  std::memcpy(to, &value, sizeof value);
}

// The wire struct at `offset`, if the bytes hold all of it.
template <typename T>
std::optional<T> read_at(Bytes bytes, size_t offset = 0) noexcept {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) return std::nullopt;
  return load<T>(bytes.data() + offset);
}

template <typename T>
Bytes bytes_of(const T& value) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// For unordered containers whose key has no padding.
struct BytewiseHash {
  template <typename T>
  size_t operator()(const T& key) const noexcept {
    static_assert(std::has_unique_object_representations_v<T>);
    return std::hash<std::string_view>{}({reinterpret_cast<const char*>(&key), sizeof key});
  }
};

}  // namespace ipoib

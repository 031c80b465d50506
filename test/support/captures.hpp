#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

// Captures from real hardware, in the directory that IPOIB_CAPTURES names.
namespace ipoib::test {

struct CapturedFrame {
  int number = 0;  // from 1, as tshark counts
  // From the local route header on for an ERF record, without its padding; otherwise as captured.
  std::vector<uint8_t> bytes;
  // As tshark prints them: empty if absent, with commas between several occurrences.
  std::map<std::string, std::string> fields;

  bool has(const std::string& field) const { return !fields.at(field).empty(); }
  // Decimal, or hexadecimal after "0x".
  uint64_t number_in(const std::string& field) const {
    return std::stoull(fields.at(field), nullptr, 0);
  }
};

// Use as: if (const auto reason = why_no_captures()) GTEST_SKIP() << *reason;
std::optional<std::string> why_no_captures();

// Every frame of the file, with these tshark fields. Throws if either reader fails.
std::vector<CapturedFrame> read_capture(const std::string& file_name,
                                        const std::vector<std::string>& fields);

}  // namespace ipoib::test

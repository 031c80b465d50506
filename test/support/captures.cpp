#include "support/captures.hpp"

#include <pcap/pcap.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "protocol/wire/bytes.hpp"

namespace ipoib::test {
namespace {

const char* directory() { return secure_getenv("IPOIB_CAPTURES"); }

Bytes inside_erf_record(Bytes record) {
  constexpr size_t header_size = 16;
  constexpr size_t wire_length_offset = 14;
  const auto length = read_at<Be16>(record, wire_length_offset);
  if (!length || header_size + *length > record.size()) throw Error("an ERF record is cut short");
  return record.subspan(header_size, *length);
}

std::vector<CapturedFrame> read_frames(const std::string& path) {
  std::array<char, PCAP_ERRBUF_SIZE> problem{};
  const Handle<pcap_t, pcap_close> file(pcap_open_offline(path.c_str(), problem.data()));
  if (!file) throw Error("cannot read a capture: {}", problem.data());

  std::vector<CapturedFrame> frames;
  pcap_pkthdr* header = nullptr;
  const uint8_t* data = nullptr;
  while (pcap_next_ex(file.get(), &header, &data) == 1) {
    Bytes bytes(data, header->caplen);
    if (pcap_datalink(file.get()) == DLT_ERF) bytes = inside_erf_record(bytes);
    frames.push_back({.number = int(frames.size()) + 1, .bytes = {bytes.begin(), bytes.end()}});
  }
  return frames;
}

// The shell expands the directory itself, so no character in it needs quoting.
std::string run_tshark(const std::string& file_name, const std::vector<std::string>& fields) {
  std::string command =
      fmt::format("tshark -n -r \"$IPOIB_CAPTURES\"/'{}' -T fields -e frame.number", file_name);
  for (const std::string& field : fields) command += fmt::format(" -e '{}'", field);

  Handle<FILE, pclose> pipe(popen(command.c_str(), "r"));
  if (!pipe) throw Error("cannot run tshark: {}", error_text());
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe.get())) != EOF;) output += char(letter);
  if (pclose(pipe.release()) != 0) throw Error("this command failed: {}", command);
  return output;
}

}  // namespace

std::optional<std::string> why_no_captures() {
  if (directory() != nullptr && *directory() != '\0') return std::nullopt;
  return "set IPOIB_CAPTURES to a directory holding infiniband.pcap and tcpdump-ipoib.pcap";
}

std::vector<CapturedFrame> read_capture(const std::string& file_name,
                                        const std::vector<std::string>& fields) {
  if (const auto reason = why_no_captures()) throw Error("{}", *reason);
  std::vector<CapturedFrame> frames = read_frames(fmt::format("{}/{}", directory(), file_name));
  std::istringstream lines(run_tshark(file_name, fields));
  for (CapturedFrame& frame : frames) {
    std::string line;
    std::getline(lines, line);
    std::istringstream columns(line);
    std::string number;
    std::getline(columns, number, '\t');
    if (number != std::to_string(frame.number)) {
      throw Error("tshark left out frame {} of {}", frame.number, file_name);
    }
    for (const std::string& field : fields) std::getline(columns, frame.fields[field], '\t');
  }
  return frames;
}

}  // namespace ipoib::test

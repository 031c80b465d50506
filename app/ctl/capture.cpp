#include <fcntl.h>
#include <pcap/pcap.h>
#include <sys/socket.h>
#include <sys/time.h>

#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "ctl/commands.hpp"
#include "ctl/filter.hpp"
#include "manage/api/inspection.hpp"
#include "manage/api/server.hpp"

namespace ipoib::ctl {
namespace {

// Ends the stream at a signal, once the daemon has had time to send what it holds. Returns whether
// that has happened.
const volatile std::sig_atomic_t& end_on_signals(int socket) {
  static volatile std::sig_atomic_t capture_socket = -1;
  static volatile std::sig_atomic_t has_ended = 0;
  capture_socket = socket;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(signal, [](int /*signal*/) {
      const itimerval soon{.it_value = {.tv_usec = 100'000}};
      setitimer(ITIMER_REAL, &soon, nullptr);
    });
  }
  std::signal(SIGALRM, [](int /*signal*/) {
    has_ended = 1;
    shutdown(capture_socket, SHUT_RDWR);
  });
  std::signal(SIGPIPE, SIG_IGN);
  return has_ended;
}

class PcapFile {
 public:
  // Packets may hold secrets, so a new file is for its owner alone.
  PcapFile(const std::string& path, const api::Json& description)
      : pcap_(pcap_open_dead_with_tstamp_precision(
            description.at("link_type"), description.at("snaplen"), PCAP_TSTAMP_PRECISION_MICRO)) {
    const int fd = path.empty()
                       ? dup(STDOUT_FILENO)
                       : open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    FILE* file = fd < 0 ? nullptr : fdopen(fd, "w");
    if (file == nullptr)
      throw Error("cannot write {}: {}; choose another path", path, error_text());
    dumper_.reset(pcap_dump_fopen(pcap_.get(), file));
    if (!dumper_) throw Error("cannot write the capture: {}", pcap_geterr(pcap_.get()));
  }

  void add(const api::CaptureRecord& record, const char* bytes) {
    const std::chrono::nanoseconds time(record.nanoseconds);
    const pcap_pkthdr header{{time / 1s, time % 1s / 1us}, record.captured, record.length};
    pcap_dump(reinterpret_cast<u_char*>(dumper_.get()), &header,
              reinterpret_cast<const u_char*>(bytes));
  }

  // False if the reader of a pipe has gone.
  bool flush() {
    if (pcap_dump_flush(dumper_.get()) == 0 && ferror(pcap_dump_file(dumper_.get())) == 0) {
      return true;
    }
    if (errno == EPIPE) return false;
    throw Error("cannot write the capture: {}", error_text());
  }

 private:
  Handle<pcap_t, pcap_close> pcap_;
  Handle<pcap_dumper_t, pcap_dump_close> dumper_;
};

int capture(const Invocation& invocation) {
  const std::string path = invocation.text("--write") == "-" ? "" : invocation.text("--write");
  if (path.empty() && isatty(STDOUT_FILENO) != 0) {
    throw UsageError("pcap is not for a terminal: add --write FILE, or pipe it to `tshark -r -`");
  }
  const uint64_t wanted = invocation.number("--count", 1, UINT64_MAX).value_or(UINT64_MAX);
  const std::string filter = compile_filter(invocation.text("FILTER"));
  // As for tcpdump, 0 is all.
  const std::string snaplen =
      invocation.text("--snaplen") == "0" ? "" : invocation.text("--snaplen");
  api::Client client = invocation.connect();
  PcapFile file(path, client.call({"capture", {invocation.text("--interface"), snaplen, filter}}));
  const auto& was_interrupted = end_on_signals(client.fd());
  fmt::print(stderr, "capturing\n");

  uint64_t count = 0;
  uint64_t missed = 0;
  std::string unread;
  while (file.flush() && count < wanted) {
    const std::string more = client.read_stream();
    if (more.empty() && was_interrupted != 0) break;
    if (more.empty()) {
      throw Error("cut short after {} packets: the daemon stopped, or nothing was read for {} s",
                  count, api::Server::reply_timeout / 1s);
    }
    unread += more;
    size_t at = 0;
    for (api::CaptureRecord record; count < wanted && unread.size() - at >= sizeof record;) {
      std::memcpy(&record, &unread[at], sizeof record);
      if (unread.size() - at - sizeof record < record.captured) break;
      if (record.length == 0) {
        missed = record.missed;
      } else {
        file.add(record, &unread[at + sizeof record]);
        ++count;
      }
      at += sizeof record + record.captured;
    }
    unread.erase(0, at);
  }
  fmt::print(stderr, "{} packets captured, {} missed{}\n", count, missed,
             missed == 0 ? "" : ": narrow the filter, or lower --snaplen");
  return EXIT_SUCCESS;
}

}  // namespace

Action capture_action() {
  using Kind = Parameter::Kind;
  return {capture,
          {{"-i,--interface", "Default: every InfiniBand interface", Kind::optional, "NAME"},
           {"-w,--write", "Default: standard output", Kind::optional, "FILE"},
           {"-c,--count", "Stop after this many packets", Kind::optional, "N"},
           {"-s,--snaplen", "Keep only this many bytes of each", Kind::optional, "N"},
           {"FILTER", "As for tcpdump", Kind::words}}};
}

}  // namespace ipoib::ctl

#include "ctl/filter.hpp"

#include <pcap/pcap.h>

#include <bit>
#include <span>

#include "ctl/command.hpp"
#include "manage/api/inspection.hpp"

namespace ipoib::ctl {

std::string compile_filter(const std::string& expression) {
  if (expression.empty()) return "";
  const Handle<pcap_t, pcap_close> pcap(pcap_open_dead(DLT_LINUX_SLL, api::largest_snaplen));
  bpf_program program{};
  if (pcap_compile(pcap.get(), &program, expression.c_str(), 1, PCAP_NETMASK_UNKNOWN) != 0) {
    throw UsageError("bad filter '{}': {}; see pcap-filter(7)", expression,
                     pcap_geterr(pcap.get()));
  }
  const Handle<bpf_program, pcap_freecode> owned(&program);
  if (program.bf_len > api::most_filter_instructions) {
    throw UsageError("the filter has {} instructions: shorten it to {}", program.bf_len,
                     api::most_filter_instructions);
  }
  std::string text;
  for (const bpf_insn& instruction : std::span(program.bf_insns, program.bf_len)) {
    text += fmt::format("{:016x}", std::bit_cast<uint64_t>(instruction));
  }
  return text;
}

}  // namespace ipoib::ctl

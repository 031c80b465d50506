// Management datagrams: SA answers and reports, and CM messages.
#include "fuzz/fuzzed_site.hpp"
#include "protocol/wire/mad.hpp"

// The first byte chooses the sender, the class, and whether a request is waiting for an answer.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ipoib;
  if (size < 2) return -1;
  Site& site = fuzzed_site();
  const uint8_t choice = data[0];
  Mad mad{};
  std::copy_n(data + 1, std::min(size - 1, mad.size()), mad.begin());
  const bool is_cm = (choice & 1) != 0;
  if ((choice & 2) != 0) {
    const MadClass kind =
        is_cm ? MadClass::communication_management : MadClass::subnet_administration;
    store(mad.data(), std::array<uint8_t, 3>{1, uint8_t(kind), 2});
  }
  // No fuzzer guesses a transaction or a connection ID, so it may instead change a real message.
  if ((choice & 4) != 0) {
    site.fabric.tamper_with_mads([mad](Mad& real) {
      for (size_t i = 0; i < real.size(); ++i) real[i] ^= mad[i];
    });
    if (is_cm) {
      site.fabric.change_host_qpn(0);
      site.fabric.host_announce(0);
      site.run(Site::step);
    } else {
      site.fabric.restart_sm();
    }
    site.ethernet.send(udp(Site::station(), site.address_of(0)));
    site.fabric.host_send(0, udp(site.address_of(0), Site::station()));
  } else {
    const Lid from = is_cm ? site.fabric.host(0).lid : site.fabric.port_status(0).sm_lid;
    site.fabric.inject_mad(0, {{from}, mad});
  }
  site.run(Site::step);
  site.fabric.tamper_with_mads({});
  return 0;
}

#include "hca/soft/generator.hpp"

#include <algorithm>
#include <cstring>

#include "hca/soft/switch.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint32_t header_bytes = sizeof(IpoibHeader) + 64;

// A call of memcpy would cost more than the copy of a small packet.
void copy_packet(uint8_t* to, const uint8_t* from, size_t length) noexcept {
  if (length - 48 <= 16) {
    std::memcpy(to, from, 48);
  } else if (length - 64 <= 16) {
    std::memcpy(to, from, 64);
  } else {
    std::memcpy(to, from, length);
    return;
  }
  std::memcpy(to + length - 16, from + length - 16, 16);
}

// Stops at the first buffer that is anything but large enough, in one piece and registered.
[[gnu::noinline]] uint32_t fill_plain_buffers(Qp& qp, Generator& generator, uint32_t count,
                                              ibv_wc* out) noexcept {
  ReceiveQueue& queue = qp.receives();
  const std::lock_guard hold(queue.lock);
  const Device& device = device_of(qp);
  // In locals, because the copies below could otherwise alias them.
  const uint32_t headroom = qp.is_reliable() ? 0 : grh_size;
  const uint32_t most_copied = generator.most_copied;
  const uint8_t* const bytes = generator.bytes.data();
  const uint32_t qpn = qp.qp_num;
  const uint16_t pkey_index = qp.pkey_index;
  const size_t stride = queue.segments + 1;
  const Generator::Entry* entry = &generator.entries[generator.next];
  const ibv_sge* cell = queue.entry(queue.head);
  count = std::min({count, queue.tail - queue.head, queue.mask + 1 - (queue.head & queue.mask),
                    uint32_t(generator.entries.size()) - generator.next});

  Region region;
  ibv_wc* wc = out;
  for (const ibv_wc* end = out + count; wc != end; ++wc, ++entry, cell += stride) {
    const Generator::Entry datagram = *entry;
    const ibv_sge buffer = cell[1];
    if (cell->length == 0 || buffer.length < headroom + datagram.length) [[unlikely]]
      break;
    if (!region.covers(buffer)) [[unlikely]] {
      region = device.region(buffer.lkey);
      if (!region.covers(buffer)) break;
    }
    *wc = {};  // and then by field: a copy from the stack would wait for the stores to it
    wc->opcode = IBV_WC_RECV;
    wc->qp_num = qpn;
    wc->pkey_index = pkey_index;
    wc->wr_id = cell->addr;
    wc->byte_len = headroom + datagram.length;
    wc->src_qp = uint32_t(datagram.source_qpn);
    wc->slid = uint16_t(datagram.source_lid);
    copy_packet(bytes_at(buffer.addr) + headroom, bytes + datagram.offset,
                std::min(datagram.length, most_copied));
  }
  queue.head += uint32_t(wc - out);
  return uint32_t(wc - out);
}

bool has_buffer(Qp& qp) noexcept {
  ReceiveQueue& queue = qp.receives();
  const std::lock_guard hold(queue.lock);
  return queue.head != queue.tail;
}

// By the way of any other packet, which scatters it or fails as a device would.
void place_next(Qp& qp, const Generator& generator) noexcept {
  const Generator::Entry& entry = generator.entries[generator.next];
  const ibv_sge segment = segment_of(
      Bytes(generator.bytes).subspan(entry.offset, std::min(entry.length, generator.most_copied)));
  place(qp, {.slid = entry.source_lid, .source = entry.source_qpn}, {{&segment, 1}, entry.length});
}

void step(Qp& qp, Generator& generator, uint32_t count) noexcept {
  generator.next += count;
  if (generator.next == generator.entries.size()) generator.next = 0;
  generator.remaining -= count;
  qp.generated.add(count);
}

}  // namespace

Generator::Generator(const Source& source)
    : most_copied(source.headers_only ? header_bytes : UINT32_MAX), remaining(source.limit) {
  // A short cycle is repeated, so that few bursts have to stop at its end.
  constexpr size_t least_entries = 256;
  for (const Datagram& datagram : source.datagrams) {
    const auto length = uint32_t(datagram.bytes.size());
    entries.push_back({uint32_t(bytes.size()), length, datagram.source_qpn, datagram.source_lid});
    bytes.insert(bytes.end(), datagram.bytes.begin(),
                 datagram.bytes.begin() + std::min(length, most_copied));
  }
  const std::vector<Entry> cycle = entries;
  while (entries.size() < least_entries) entries.insert(entries.end(), cycle.begin(), cycle.end());
}

int generate(Cq& cq, int count, ibv_wc* out) noexcept {
  const std::lock_guard hold(cq.domain.gate);
  if (cq.generators.empty()) return 0;
  if (++cq.next_generator >= cq.generators.size()) cq.next_generator = 0;
  Qp& qp = *cq.generators[cq.next_generator];
  const Device& device = device_of(qp);
  if (!qp.generator || device.vanished || !device.port.is_active() || qp.pkey() == Pkey{}) return 0;
  Generator& generator = *qp.generator;

  const auto wanted = uint32_t(std::min<uint64_t>(count, generator.remaining));
  uint32_t done = 0;
  while (done < wanted && qp.can_receive() && !cq.broken) {
    uint32_t filled = fill_plain_buffers(qp, generator, wanted - done, out + done);
    if (filled == 0) {
      if (!has_buffer(qp)) break;
      place_next(qp, generator);
      step(qp, generator, 1);
      filled = cq.pop(1, out + done);
    } else {
      step(qp, generator, filled);
    }
    done += filled;
  }
  return int(done);
}

void set_source(Qp& qp, const Source& source) {
  Cq& cq = qp.receive_completions();
  std::erase(cq.generators, &qp);
  qp.generator.reset();
  if (!source.datagrams.empty()) {
    qp.generator.emplace(source);
    cq.generators.push_back(&qp);
  }
  cq.has_generators = !cq.generators.empty();
}

}  // namespace ipoib::hca::soft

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

// Datagrams and the buffers for them, with no wrap in either. Each pass over it is a loop of its
// own, short enough to stay in registers.
struct Run {
  std::span<const Generator::Entry> datagrams;
  const ibv_sge* cells;
  size_t stride;
  uint32_t headroom;
};

// How many buffers, from the first, are registered and hold their datagram in one piece.
size_t count_plain_buffers(const Device& device, const Run run) noexcept {
  Region region;
  const ibv_sge* cell = run.cells;
  for (size_t i = 0; i < run.datagrams.size(); ++i, cell += run.stride) {
    const ibv_sge& buffer = cell[1];
    __builtin_prefetch(bytes_at(buffer.addr + run.headroom), 1);
    if (cell->length == 0 || buffer.length < run.headroom + run.datagrams[i].length) return i;
    if (region.covers(buffer)) [[likely]]
      continue;
    region = device.region(buffer.lkey);
    if (!region.covers(buffer)) return i;
  }
  return run.datagrams.size();
}

[[gnu::noinline]] void write_completions(const ibv_wc& blank, const Run run, ibv_wc* wc) noexcept {
  const ibv_sge* cell = run.cells;
  for (const Generator::Entry& datagram : run.datagrams) {
    *wc = blank;
    wc->wr_id = cell->addr;
    wc->byte_len = run.headroom + datagram.length;
    wc->src_qp = uint32_t(datagram.source_qpn);
    wc->slid = uint16_t(datagram.source_lid);
    ++wc;
    cell += run.stride;
  }
}

[[gnu::noinline]] void copy_packets(const Generator& generator, const Run run) noexcept {
  const uint8_t* const bytes = generator.bytes.data();
  const uint32_t most_copied = generator.most_copied;
  const ibv_sge* buffer = run.cells + 1;
  for (const Generator::Entry& datagram : run.datagrams) {
    copy_packet(bytes_at(buffer->addr) + run.headroom, bytes + datagram.offset,
                std::min(datagram.length, most_copied));
    buffer += run.stride;
  }
}

uint32_t fill_plain_buffers(Qp& qp, Generator& generator, uint32_t count, ibv_wc* out) noexcept {
  const ibv_wc blank{.opcode = IBV_WC_RECV, .qp_num = qp.qp_num, .pkey_index = qp.pkey_index};
  ReceiveQueue& queue = qp.receives();
  const std::lock_guard hold(queue.lock);
  count = std::min({count, queue.tail - queue.head, queue.mask + 1 - (queue.head & queue.mask),
                    uint32_t(generator.entries.size()) - generator.next});
  Run run{.datagrams = std::span(generator.entries).subspan(generator.next, count),
          .cells = queue.entry(queue.head),
          .stride = queue.segments + 1,
          .headroom = qp.is_reliable() ? 0 : uint32_t{grh_size}};
  count = uint32_t(count_plain_buffers(device_of(qp), run));
  run.datagrams = run.datagrams.first(count);
  copy_packets(generator, run);
  write_completions(blank, run, out);
  queue.head += count;
  return count;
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

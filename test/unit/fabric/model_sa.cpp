#include "model_sa.hpp"

namespace ipoib::fabric::test {

Gid peer_gid(uint32_t number) { return Gid::of(Guid{0x10000 + number}); }

ModelSa::ModelSa(uint64_t seed)
    : client([this](const Mad& mad) { receive(mad); }, seed,
             [this](SaState state) { states.push_back(state); }),
      random_(~seed) {
  client.set_port(SaPort{our_gid, sm_lid}, now);
}

void ModelSa::run(Duration span, const std::function<void()>& tick) {
  for (const Instant end = now + span; now < end;) {
    now += 1ms;
    if (!waiting_.empty()) {
      serve(waiting_.front());
      waiting_.pop_front();
    }
    while (!answers_.empty() && answers_.begin()->first <= now) {
      client.on_mad(sm_lid, answers_.extract(answers_.begin()).mapped(), now);
    }
    if (++steps_ % 10 != 0) continue;
    if (tick) tick();
    client.advance(now);
  }
}

ModelSa::Group& ModelSa::add_group(const Gid& mgid, bool well_known) {
  return groups[mgid] = {.record = {.mgid = mgid,
                                    .qkey = 0xb1b,
                                    .mlid = Lid{next_mlid_++},
                                    .mtu = {4},
                                    .pkey = {0xffff},
                                    .rate = {3},
                                    .sl = 1},
                         .other_full_member = true,
                         .well_known = well_known};
}

bool ModelSa::remove_bits(const Gid& mgid, uint8_t bits) {
  if ((our_state(mgid) & bits) != bits) return false;
  Group& group = groups.at(mgid);
  group.our_state &= uint8_t(~bits);
  const bool we_are_full = (group.our_state & (join_state::full | join_state::send_only_full)) != 0;
  if (!we_are_full && !group.other_full_member) {
    group.our_state = 0;
    if (!group.well_known) groups.erase(mgid);
  }
  return true;
}

uint8_t ModelSa::our_state(const Gid& mgid) const {
  return groups.contains(mgid) ? groups.at(mgid).our_state : 0;
}

void ModelSa::report(Trap trap, const Gid& gid, Lid from) {
  client.on_mad(from,
                encode(SaMessage{.method = MadMethod::report,
                                 .transaction = 0x1122334455667788,
                                 .record = Notice{.trap = trap, .gid = gid}}),
                now);
}

size_t ModelSa::count(const std::function<bool(const SaMessage&)>& matches) const {
  return size_t(std::ranges::count_if(sent, matches, &Sent::message));
}

void ModelSa::receive(const Mad& mad) {
  const SaMessage request = decode_sa(mad).value();
  sent.push_back({now, request});
  if (is_response(request.method) || lost() || (ignore && ignore(request))) return;
  if (queue_limit == 0) {
    serve(request);
  } else if (waiting_.size() < queue_limit) {
    waiting_.push_back(request);
  }
}

void ModelSa::serve(const SaMessage& request) {
  SaMessage answer = response_to(request);
  answer.transaction |= uint64_t{7} << 32;
  if (const auto refusal = refuse ? refuse(request) : std::nullopt) {
    answer.status = *refusal;
  } else if (auto* member = std::get_if<McMemberRecord>(&answer.record)) {
    answer.status = serve(request.method, request.mask, *member);
  } else if (auto* path = std::get_if<PathRecord>(&answer.record)) {
    answer.status = serve(*path);
  } else if (const auto& inform = std::get<InformInfo>(answer.record); inform.subscribe) {
    subscriptions.insert(inform.trap);
  } else {
    subscriptions.erase(inform.trap);
  }
  if (!lost()) answers_.emplace(now + delay, encode(answer));
}

MadStatus ModelSa::serve(MadMethod method, uint64_t mask, McMemberRecord& record) {
  const Gid mgid = record.mgid;
  const uint8_t state = record.join_state;
  if (record.port_gid != our_gid) return MadStatus::request_invalid;
  if (method == MadMethod::remove) {
    return remove_bits(mgid, state) ? MadStatus::ok : MadStatus::request_invalid;
  }
  if (method == MadMethod::get) {
    if (our_state(mgid) != state) return MadStatus::no_records;
    record = groups.at(mgid).record;
    return MadStatus::ok;
  }
  if (!groups.contains(mgid)) {
    const int creators = join_state::full | (knows_send_only_full ? join_state::send_only_full : 0);
    if ((state & creators) == 0) return MadStatus::request_invalid;
    if ((~mask & member_mask::least_to_create) != 0) return MadStatus::too_few_components;
    record.mlid = Lid{next_mlid_++};
    groups[mgid].record = record;
  }
  Group& group = groups.at(mgid);
  record = group.record;
  record.port_gid = our_gid;
  record.join_state = group.our_state |= state;
  return MadStatus::ok;
}

MadStatus ModelSa::serve(PathRecord& record) const {
  if (record.sgid != our_gid || !ports.contains(record.dgid)) return MadStatus::no_records;
  record.dlid = ports.at(record.dgid);
  record.slid = Lid{2};
  record.mtu = {5};
  return MadStatus::ok;
}

}  // namespace ipoib::fabric::test

#include "linux/netfilter/rule_effect.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

namespace ipoib::netfilter {
namespace {

using Operand = std::span<const RegisterByte>;

bool narrow(std::optional<IpPrefix>& prefix, const std::optional<IpPrefix>& other) {
  if (!other) return true;
  if (prefix && prefix->length >= other->length) return other->contains(prefix->address);
  const bool overlaps = !prefix || prefix->contains(other->address);
  prefix = other;
  return overlaps;
}

bool narrow(PortRange& ports, const PortRange& other) {
  ports = {std::max(ports.first, other.first), std::min(ports.last, other.last)};
  return ports.first <= ports.last;
}

Answer is_equal(Operand operand, const Value& value) {
  Answer answer = Answer::yes;
  for (size_t i = 0; i < operand.size(); ++i) {
    if ((value[i] & ~operand[i].unknown) != operand[i].value) return Answer::no;
    if (operand[i].unknown != 0) answer = Answer::maybe;
  }
  return answer;
}

Answer is_within(Operand operand, const Compare& step) {
  if (step.first == step.last) return is_equal(operand, step.first);
  Value least;
  Value most;
  for (const RegisterByte& byte : operand) {
    least.push_back(byte.value);
    most.push_back(byte.value | byte.unknown);
  }
  if (most < step.first || least > step.last) return Answer::no;
  return least >= step.first && most <= step.last ? Answer::yes : Answer::maybe;
}

Answer negation(Answer answer) {
  if (answer == Answer::maybe) return answer;
  return answer == Answer::yes ? Answer::no : Answer::yes;
}

// The leading bits that all addresses have which pass the comparison. The field starts at `at`.
std::optional<IpPrefix> prefix_of(Operand operand, const Compare& step, size_t at, Family family) {
  IpPrefix prefix{IpAddress::any(family)};
  const size_t size = prefix.address.wire_bytes().size();
  for (size_t i = 0; i < size && at + i < operand.size(); ++i) {
    const RegisterByte& byte = operand[at + i];
    if (byte.field != operand[at].field || byte.index != i) break;
    const auto alike = uint8_t(byte.unknown & ~(step.first[at + i] ^ step.last[at + i]));
    prefix.address.bytes[prefix.address.bytes.size() - size + i] = step.first[at + i];
    prefix.length += std::countl_one(alike);
    if (alike != 0xff) break;
  }
  if (prefix.length == 0 || prefix.address.family() != family) return std::nullopt;
  return prefix.network();
}

PortRange ports_of(Operand operand, const Compare& step, size_t at) {
  if (at + 2 > operand.size() || operand[at + 1].field != operand[at].field ||
      operand[at + 1].index != 1 || (operand[at].unknown & operand[at + 1].unknown) != 0xff) {
    return {};
  }
  return {load<Be16>(&step.first[at]), load<Be16>(&step.last[at])};
}

// At least the packets that pass a comparison which is not inverted.
Selector selector_of(Operand operand, const Compare& step, Family family) {
  using enum RegisterByte::Field;
  Selector selector;
  for (size_t at = 0; at < operand.size(); ++at) {
    const RegisterByte::Field field = operand[at].index == 0 ? operand[at].field : other;
    if (field == source) selector.source = prefix_of(operand, step, at, family);
    if (field == destination) selector.destination = prefix_of(operand, step, at, family);
    if (field == source_port) selector.source_ports = ports_of(operand, step, at);
    if (field == destination_port) selector.destination_ports = ports_of(operand, step, at);
    if (step.first[at] != step.last[at]) break;  // the range leaves later bytes free
  }
  return selector;
}

// Runs a rule on what is known of the packets.
class Evaluator {
 public:
  Evaluator(const Table& table, const LeasedPacket& packet, bool has_read_ct_mark)
      : table_(table), packet_(packet), has_read_ct_mark_(has_read_ct_mark) {}

  RuleEffect run(const Rule& rule);

 private:
  std::span<RegisterByte> bytes(size_t at, size_t size) {
    return std::span(registers_).subspan(at, size);
  }
  // Linux pads a value to 4 bytes with zeros.
  void write(size_t at, size_t size, const auto& byte_at) {
    for (size_t i = 0; i < size; ++i) registers_[at + i] = byte_at(i);
    for (size_t i = size; i % 4 != 0; ++i)
      registers_[at + i] = {0, 0, 0, RegisterByte::Field::other};
  }
  void write_unknown(size_t at, size_t size) {
    write(at, size, [](size_t) { return RegisterByte{0, 0xff, 0, RegisterByte::Field::other}; });
  }
  void use(Operand operand);
  void test(Answer answer, Operand operand = {});
  void object(const std::string& why, bool is_opaque = false);
  Answer search(const Set& set, Operand key);

  void apply(const Load& step);
  void apply(const Immediate& step);
  void apply(const Bitwise& step);
  void apply(const Derive& step);
  void apply(const Compare& step);
  void apply(const Lookup& step);
  void apply(const Match& step);
  void apply(const Assign& step);
  void apply(const Action& step);
  void apply(const Verdict& step) { effect_.verdicts = {step}; }

  const Table& table_;
  const LeasedPacket& packet_;
  bool has_read_ct_mark_;
  std::array<RegisterByte, 2 * register_bytes> registers_;
  RuleEffect effect_;
  // These two count only if the rule goes on to do something.
  const char* per_packet_ = nullptr;  // why packets of one flow may fare differently
  bool may_expire_ = false;           // a match may end without notice
  // The objection is only to an action, with no open test after it: it falls if the rule drops.
  bool is_objection_to_last_action_ = false;
};

constexpr const char* expiring_set = "tests a set whose elements time out";

RuleEffect Evaluator::run(const Rule& rule) {
  for (const Expression& expression : rule.expressions) {
    if (!effect_.verdicts.empty()) {
      if (effect_.verdicts.contains({Verdict::Code::next_rule})) {
        object("goes on after a verdict map", /*is_opaque=*/true);
      }
      break;
    }
    std::visit([this](const auto& step) { apply(step); }, expression);
    if (effect_.matches == Answer::no) {
      effect_.verdicts.clear();
      return std::move(effect_);
    }
  }
  // What a rule drops never earns a lease, and an element's end can only let more pass.
  const bool drops = effect_.verdicts == std::set<Verdict>{{Verdict::Code::drop}};
  if (per_packet_ != nullptr) {
    object(per_packet_);
  } else if (may_expire_ && !drops) {
    object(expiring_set);
  } else if (drops && is_objection_to_last_action_) {
    effect_.objection.reset();
  }
  return std::move(effect_);
}

// The first objection stands, since it selects the most.
void Evaluator::object(const std::string& why, bool is_opaque) {
  is_objection_to_last_action_ = false;
  if (!effect_.objection) effect_.objection = {why, effect_.selector};
  effect_.objection->is_opaque |= is_opaque;
}

void Evaluator::use(Operand operand) {
  for (const RegisterByte& byte : operand) {
    if (byte.varying != 0 && per_packet_ == nullptr) per_packet_ = byte.reason;
    effect_.may_depend_on_state |= byte.field == RegisterByte::Field::ct_state;
  }
}

void Evaluator::test(Answer answer, Operand operand) {
  effect_.matches = std::min(effect_.matches, answer);
  if (answer != Answer::maybe) return;
  is_objection_to_last_action_ = false;
  use(operand);
}

void Evaluator::apply(const Load& step) {
  using enum Load::Source;
  const bool is_of_unknown_size = step.source == per_flow || step.source == ct_other;
  write(step.to, step.size, [&](size_t i) {
    // It may be shorter than it says, and so must not hide what follows it.
    const RegisterByte& old = registers_[step.to + i];
    const bool keeps =
        is_of_unknown_size && i >= 4 && old.varying != 0 && old.field != RegisterByte::Field::unset;
    return keeps ? RegisterByte{.reason = old.reason} : packet_.byte_of(step, uint8_t(i));
  });
  effect_.reads_ct_mark |= step.source == ct_mark;
  // A load ends the rule if the packet has no such thing.
  if (is_of_unknown_size || step.source == ct_mark) test(Answer::maybe);
}

void Evaluator::apply(const Immediate& step) {
  write(step.to, step.value.size(),
        [&](size_t i) { return RegisterByte{step.value[i], 0, 0, RegisterByte::Field::other}; });
}

void Evaluator::apply(const Bitwise& step) {
  write(step.to, step.mask.size(), [&](size_t i) {
    RegisterByte byte = registers_[step.from + i];
    byte.unknown &= step.mask[i];
    byte.varying &= step.mask[i];
    byte.value = ((byte.value & step.mask[i]) ^ step.flip[i]) & ~byte.unknown;
    if ((step.flip[i] & byte.unknown) != 0) byte.index = UINT8_MAX;  // no longer the field's value
    return byte;
  });
}

void Evaluator::apply(const Derive& step) {
  use(bytes(step.from, step.from_size));
  write_unknown(step.to, step.to_size);
}

void Evaluator::apply(const Compare& step) {
  const Operand operand = bytes(step.from, step.first.size());
  const Answer answer = is_within(operand, step);
  test(step.is_inverted ? negation(answer) : answer, operand);
  if (answer == Answer::maybe && !step.is_inverted &&
      !intersect(effect_.selector, selector_of(operand, step, packet_.family))) {
    test(Answer::no);
  }
}

// Whether the key is in the set. Collects the verdicts that it may have.
Answer Evaluator::search(const Set& set, Operand key) {
  if (!set.is_complete) return Answer::maybe;
  Answer found = Answer::no;
  for (const Element& element : set.elements) {
    const bool is_exact = !set.has_intervals && element.key.size() == key.size();
    const Answer answer = is_exact ? is_equal(key, element.key) : Answer::maybe;
    if (answer == Answer::yes) effect_.verdicts.clear();
    if (answer != Answer::no && set.has_verdicts) effect_.verdicts.insert(element.verdict);
    found = std::max(found, answer);
    if (found == Answer::yes) break;
  }
  return found;
}

void Evaluator::apply(const Lookup& step) {
  const auto found = table_.sets.find(step.set);
  if (found == table_.sets.end() || (found->second.has_verdicts && !found->second.is_complete)) {
    object("uses a verdict map that is too large to read", /*is_opaque=*/true);
    return test(Answer::maybe);
  }
  const Set& set = found->second;
  const Operand key = bytes(step.from, set.key_size);
  Answer answer = search(set, key);
  if (step.gives != Lookup::Gives::verdict) effect_.verdicts.clear();
  if (set.is_stateful) object("uses a set whose elements have limits or quotas");
  if (set.is_dynamic) per_packet_ = "tests a set that packets update";
  if (set.has_timeouts && answer != Answer::no) {
    // In a map, an element's end may bring one that catches all into play.
    const bool only_ends_matches = !step.is_inverted && step.gives == Lookup::Gives::nothing;
    may_expire_ = true;
    if (!only_ends_matches) per_packet_ = expiring_set;
  }
  if (set.is_stateful || set.is_dynamic || (set.has_timeouts && answer == Answer::yes)) {
    answer = Answer::maybe;
  }
  test(step.is_inverted ? negation(answer) : answer, key);
  if (step.gives == Lookup::Gives::value) write_unknown(step.to, set.value_size);
}

void Evaluator::apply(const Match& step) {
  if (step.kind == Match::Kind::stateful) object(step.reason);
  if (step.kind == Match::Kind::per_packet && per_packet_ == nullptr) per_packet_ = step.reason;
  test(step.kind == Match::Kind::never ? Answer::no : Answer::maybe);
}

void Evaluator::apply(const Assign& step) {
  use(bytes(step.from, step.size));
  if (per_packet_ != nullptr) object(per_packet_);
  if (may_expire_) object(expiring_set);
  if (step.target == Assign::Target::ct_mark && (has_read_ct_mark_ || effect_.reads_ct_mark)) {
    object("sets the connection's mark after it was read");
  }
  effect_.sets_mark |=
      step.target == Assign::Target::mark || step.target == Assign::Target::ct_mark;
}

void Evaluator::apply(const Action& step) {
  const bool is_opaque = step.kind == Action::Kind::opaque;
  const bool follows_only_actions = !effect_.objection || is_objection_to_last_action_;
  object(step.reason, is_opaque);
  is_objection_to_last_action_ = follows_only_actions && !is_opaque;
  if (is_opaque) test(Answer::maybe);
}

}  // namespace

RuleEffect evaluate(const Rule& rule, const Table& table, const LeasedPacket& packet,
                    bool has_read_ct_mark) {
  return Evaluator(table, packet, has_read_ct_mark).run(rule);
}

bool intersect(Selector& selector, const Selector& other) {
  return narrow(selector.source, other.source) && narrow(selector.destination, other.destination) &&
         narrow(selector.source_ports, other.source_ports) &&
         narrow(selector.destination_ports, other.destination_ports);
}

}  // namespace ipoib::netfilter

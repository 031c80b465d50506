#include "linux/netfilter/nft_expressions.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "linux/netfilter/nfnetlink.hpp"
#include "linux/netfilter/xtables.hpp"

// After <netinet/in.h>, which they would otherwise redefine.
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nf_tables_compat.h>

namespace ipoib::netfilter {
namespace {

using kernel::Attributes;

// Turns one nftables expression into ours.
class NftExpression {
 public:
  explicit NftExpression(const Attributes& data) : data_(data) {}

  Expressions parse(std::string_view name);

 private:
  using Source = Load::Source;

  bool has(uint16_t type) const { return data_.find(type).has_value(); }
  uint32_t number(uint16_t type) const { return number_of(data_, type); }
  Value value(uint16_t type);
  uint8_t size(uint16_t type);
  uint8_t reg(uint16_t type);
  void add(Expression expression) { parsed_.push_back(std::move(expression)); }
  void add_action(const char* why) { add(Action{Action::Kind::continues, why}); }
  void add_per_packet(const char* why, uint16_t to);

  void bitwise();
  void byteorder();
  void cmp();
  void ct();
  void ct_set();
  void dynset();
  void exthdr();
  void fib() { add(Load{Source::per_flow, reg(NFTA_FIB_DREG), 16}); }
  void hash();
  void immediate();
  void lookup();
  void match();
  void meta();
  void meta_set();
  void numgen();
  void objref();
  void payload();
  void range();
  void rt() { add(Load{Source::per_flow, reg(NFTA_RT_DREG), 16}); }
  void target();

  Attributes data_;
  Expressions parsed_;
  bool is_understood_ = true;
};

Expressions NftExpression::parse(std::string_view name) {
  using Self = NftExpression;
  static const std::map<std::string_view, void (Self::*)()> parsers{{"bitwise", &Self::bitwise},
                                                                    {"byteorder", &Self::byteorder},
                                                                    {"cmp", &Self::cmp},
                                                                    {"ct", &Self::ct},
                                                                    {"dynset", &Self::dynset},
                                                                    {"exthdr", &Self::exthdr},
                                                                    {"fib", &Self::fib},
                                                                    {"hash", &Self::hash},
                                                                    {"immediate", &Self::immediate},
                                                                    {"lookup", &Self::lookup},
                                                                    {"match", &Self::match},
                                                                    {"meta", &Self::meta},
                                                                    {"numgen", &Self::numgen},
                                                                    {"objref", &Self::objref},
                                                                    {"payload", &Self::payload},
                                                                    {"range", &Self::range},
                                                                    {"rt", &Self::rt},
                                                                    {"target", &Self::target}};
  static const std::map<std::string_view, Expressions> fixed{
      {"counter", {}},
      {"last", {}},
      {"reject", {Verdict{Verdict::Code::drop}}},
      {"notrack", {Assign{Assign::Target::tracking}}},
      {"nat", {Assign{Assign::Target::translation}}},
      {"masq", {Assign{Assign::Target::translation}}},
      {"redir", {Assign{Assign::Target::translation}}},
      {"limit", {Match{Match::Kind::stateful, reason::limit}}},
      {"connlimit", {Match{Match::Kind::stateful, reason::limit}}},
      {"quota", {Match{Match::Kind::stateful, reason::quota}}},
      {"log", {Action{Action::Kind::continues, reason::logs}}},
      {"dup", {Action{Action::Kind::opaque, reason::copies}}},
      {"fwd", {Action{Action::Kind::opaque, reason::copies}}},
      {"queue", {Action{Action::Kind::opaque, reason::queues}}},
      {"socket", {Action{Action::Kind::opaque, reason::socket}}},
      {"tproxy", {Action{Action::Kind::opaque, reason::socket}}},
      {"flow_offload", {Action{Action::Kind::opaque, "adds flows to a flowtable"}}}};
  if (const auto found = fixed.find(name); found != fixed.end()) return found->second;
  const auto parser = parsers.find(name);
  if (parser == parsers.end()) return {unrecognised(name)};
  (this->*parser->second)();
  return is_understood_ ? std::move(parsed_) : Expressions{unrecognised(name)};
}

Value NftExpression::value(uint16_t type) {
  Value found = parse_value(data_.nested(type));
  is_understood_ &= !found.empty();
  return found;
}

uint8_t NftExpression::size(uint16_t type) {
  const uint32_t bytes = number(type);
  is_understood_ &= bytes > 0 && bytes <= register_bytes;
  return uint8_t(bytes);
}

uint8_t NftExpression::reg(uint16_t type) {
  const uint32_t id = number(type);
  if (id >= NFT_REG_1 && id <= NFT_REG_4) return uint8_t((id - NFT_REG_1) * NFT_REG_SIZE);
  is_understood_ &= id >= NFT_REG32_00 && id <= NFT_REG32_15;
  return uint8_t((id - NFT_REG32_00) * NFT_REG32_SIZE);
}

void NftExpression::add_per_packet(const char* why, uint16_t to) {
  add(Match{Match::Kind::per_packet, why});
  add(Load{Source::per_flow, reg(to), 16});
}

void NftExpression::bitwise() {
  const uint8_t from = reg(NFTA_BITWISE_SREG);
  const uint8_t to = reg(NFTA_BITWISE_DREG);
  const uint8_t bytes = size(NFTA_BITWISE_LEN);
  const uint32_t operation = number(NFTA_BITWISE_OP);
  if (operation == NFT_BITWISE_LSHIFT || operation == NFT_BITWISE_RSHIFT) {
    add(Derive{from, bytes, to, bytes});
    return;
  }
  Bitwise step{from, to, value(NFTA_BITWISE_MASK), value(NFTA_BITWISE_XOR)};
  is_understood_ &= operation == NFT_BITWISE_BOOL && step.mask.size() == step.flip.size();
  add(std::move(step));
}

void NftExpression::byteorder() {
  const uint8_t bytes = size(NFTA_BYTEORDER_LEN);
  add(Derive{reg(NFTA_BYTEORDER_SREG), bytes, reg(NFTA_BYTEORDER_DREG), bytes});
}

void NftExpression::cmp() {
  const Value operand = value(NFTA_CMP_DATA);
  const uint32_t operation = number(NFTA_CMP_OP);
  is_understood_ &= operation <= NFT_CMP_GTE;
  Compare step{reg(NFTA_CMP_SREG), operand, operand};
  if (operation == NFT_CMP_LTE || operation == NFT_CMP_GT) std::ranges::fill(step.first, 0);
  if (operation == NFT_CMP_GTE || operation == NFT_CMP_LT) std::ranges::fill(step.last, 0xff);
  step.is_inverted = operation == NFT_CMP_NEQ || operation == NFT_CMP_GT || operation == NFT_CMP_LT;
  add(std::move(step));
}

void NftExpression::range() {
  Compare step{reg(NFTA_RANGE_SREG), value(NFTA_RANGE_FROM_DATA), value(NFTA_RANGE_TO_DATA),
               number(NFTA_RANGE_OP) == NFT_RANGE_NEQ};
  is_understood_ &= step.first.size() == step.last.size();
  add(std::move(step));
}

void NftExpression::ct() {
  if (has(NFTA_CT_SREG)) return ct_set();
  const uint8_t to = reg(NFTA_CT_DREG);
  switch (number(NFTA_CT_KEY)) {
    case NFT_CT_STATE: return add(Load{Source::ct_state, to});
    case NFT_CT_STATUS: return add(Load{Source::ct_status, to});
    case NFT_CT_MARK: return add(Load{Source::ct_mark, to});
    case NFT_CT_EXPIRATION:
    case NFT_CT_PKTS:
    case NFT_CT_BYTES:
    case NFT_CT_AVGPKT: add(Match{Match::Kind::per_packet, reason::ct_counters}); break;
    default: is_understood_ &= number(NFTA_CT_KEY) <= NFT_CT_ID;
  }
  add(Load{Source::ct_other, to, 16});
}

void NftExpression::ct_set() {
  const uint8_t from = reg(NFTA_CT_SREG);
  switch (number(NFTA_CT_KEY)) {
    case NFT_CT_MARK: return add(Assign{Assign::Target::ct_mark, from, 4});
    case NFT_CT_ZONE: return add(Assign{Assign::Target::zone, from, 2});
    default: add_action("sets a connection's labels, events or security mark");
  }
}

void NftExpression::dynset() {
  add(Action{Action::Kind::continues, reason::updates_set,
             std::string(data_.string(NFTA_DYNSET_SET_NAME))});
  add(Match{Match::Kind::per_packet, reason::updates_set});  // it may be full, or hold limits
}

void NftExpression::exthdr() {
  constexpr uint8_t mss_option = 2;
  const uint32_t operation = number(NFTA_EXTHDR_OP);
  if (!has(NFTA_EXTHDR_DREG)) {
    // The MSS means nothing outside a SYN.
    if (data_.get<uint8_t>(NFTA_EXTHDR_TYPE) != mss_option) add_action(reason::changes_header);
    return;
  }
  if (operation == NFT_EXTHDR_OP_TCPOPT)
    return add_per_packet(reason::tcp_option, NFTA_EXTHDR_DREG);
  is_understood_ &= operation == NFT_EXTHDR_OP_IPV6 || operation == NFT_EXTHDR_OP_IPV4;
  // Linux's search of IPv6 headers also finds the transport header.
  const uint8_t type = data_.get<uint8_t>(NFTA_EXTHDR_TYPE).value_or(0);
  if (operation == NFT_EXTHDR_OP_IPV6 && (type == IPPROTO_TCP || type == IPPROTO_UDP)) {
    return add_per_packet(reason::payload, NFTA_EXTHDR_DREG);
  }
  if ((number(NFTA_EXTHDR_FLAGS) & NFT_EXTHDR_F_PRESENT) == 0)
    return add(Match{Match::Kind::never});
  // A search for an IPv4 option ends the rule if the packet is not IPv4.
  if (operation == NFT_EXTHDR_OP_IPV4) add(Match{Match::Kind::per_flow});
  add(Load{Source::zero, reg(NFTA_EXTHDR_DREG)});
}

void NftExpression::hash() {
  const uint8_t to = reg(NFTA_HASH_DREG);
  if (number(NFTA_HASH_TYPE) == NFT_HASH_SYM) return add(Load{Source::per_flow, to});
  add(Derive{reg(NFTA_HASH_SREG), size(NFTA_HASH_LEN), to, 4});
}

void NftExpression::immediate() {
  if (number(NFTA_IMMEDIATE_DREG) != NFT_REG_VERDICT) {
    return add(Immediate{reg(NFTA_IMMEDIATE_DREG), value(NFTA_IMMEDIATE_DATA)});
  }
  Verdict verdict = parse_verdict(data_.nested(NFTA_IMMEDIATE_DATA));
  // `continue` goes on with the rule.
  if (verdict.code != Verdict::Code::next_rule) add(std::move(verdict));
}

void NftExpression::lookup() {
  Lookup step{.set = std::string(data_.string(NFTA_LOOKUP_SET)),
              .from = reg(NFTA_LOOKUP_SREG),
              .is_inverted = (number(NFTA_LOOKUP_FLAGS) & NFT_LOOKUP_F_INV) != 0};
  if (has(NFTA_LOOKUP_DREG) && number(NFTA_LOOKUP_DREG) == NFT_REG_VERDICT) {
    step.gives = Lookup::Gives::verdict;
  } else if (has(NFTA_LOOKUP_DREG)) {
    step.gives = Lookup::Gives::value;
    step.to = reg(NFTA_LOOKUP_DREG);
  }
  add(std::move(step));
}

void NftExpression::match() {
  parsed_ = parse_xt_match({data_.string(NFTA_MATCH_NAME), number(NFTA_MATCH_REV),
                            data_.find(NFTA_MATCH_INFO).value_or(Bytes{})});
}

void NftExpression::target() {
  parsed_ = parse_xt_target({data_.string(NFTA_TARGET_NAME), number(NFTA_TARGET_REV),
                             data_.find(NFTA_TARGET_INFO).value_or(Bytes{})});
}

void NftExpression::meta() {
  if (has(NFTA_META_SREG)) return meta_set();
  const uint8_t to = reg(NFTA_META_DREG);
  switch (number(NFTA_META_KEY)) {
    case NFT_META_PROTOCOL: return add(Load{Source::ether_type, to, 2});
    case NFT_META_NFPROTO: return add(Load{Source::family, to, 1});
    case NFT_META_L4PROTO: return add(Load{Source::protocol, to, 1});
    case NFT_META_LEN: return add_per_packet(reason::length, NFTA_META_DREG);
    case NFT_META_PRIORITY: return add_per_packet(reason::priority, NFTA_META_DREG);
    case NFT_META_CPU:
    case NFT_META_PRANDOM: return add_per_packet(reason::random, NFTA_META_DREG);
    case NFT_META_TIME_NS:
    case NFT_META_TIME_DAY:
    case NFT_META_TIME_HOUR: return add_per_packet(reason::time, NFTA_META_DREG);
    default:
      is_understood_ &= number(NFTA_META_KEY) <= NFT_META_SDIFNAME;
      add(Load{Source::per_flow, to, 16});
  }
}

void NftExpression::meta_set() {
  switch (number(NFTA_META_KEY)) {
    case NFT_META_MARK: return add(Assign{Assign::Target::mark, reg(NFTA_META_SREG), 4});
    case NFT_META_PRIORITY: return add_action(reason::priority);
    case NFT_META_NFTRACE: return add_action(reason::logs);
    default: is_understood_ = false;
  }
}

void NftExpression::numgen() { add_per_packet(reason::random, NFTA_NG_DREG); }

void NftExpression::objref() {
  if (!has(NFTA_OBJREF_IMM_TYPE)) {
    return add(Match{Match::Kind::stateful, "takes a counter, limit or other object from a map"});
  }
  switch (number(NFTA_OBJREF_IMM_TYPE)) {
    case NFT_OBJECT_COUNTER: return;
    case NFT_OBJECT_CT_HELPER: return add(Assign{Assign::Target::helper});
    case NFT_OBJECT_CT_TIMEOUT: return add_action(reason::ct_timeout);
    case NFT_OBJECT_QUOTA: return add(Match{Match::Kind::stateful, reason::quota});
    case NFT_OBJECT_LIMIT:
    case NFT_OBJECT_CONNLIMIT: return add(Match{Match::Kind::stateful, reason::limit});
    default: is_understood_ = false;
  }
}

void NftExpression::payload() {
  constexpr uint32_t before_any_address = 8;
  const uint32_t base = number(NFTA_PAYLOAD_BASE);
  const uint32_t offset = number(NFTA_PAYLOAD_OFFSET);
  const uint8_t bytes = size(NFTA_PAYLOAD_LEN);
  if (has(NFTA_PAYLOAD_SREG)) {
    const bool keeps_tuple =
        base == NFT_PAYLOAD_NETWORK_HEADER && uint64_t{offset} + bytes <= before_any_address;
    return add(Action{keeps_tuple ? Action::Kind::continues : Action::Kind::opaque,
                      reason::changes_header});
  }
  const uint8_t to = reg(NFTA_PAYLOAD_DREG);
  switch (base) {
    case NFT_PAYLOAD_LL_HEADER: return add(Load{Source::link_header, to, bytes, offset});
    case NFT_PAYLOAD_NETWORK_HEADER: return add(Load{Source::network_header, to, bytes, offset});
    case NFT_PAYLOAD_TRANSPORT_HEADER:
      return add(Load{Source::transport_header, to, bytes, offset});
    default:
      add(Match{Match::Kind::per_packet, reason::payload});
      add(Load{Source::per_flow, to, bytes});
  }
}

}  // namespace

Expressions parse_expressions(const Attributes& list) {
  Expressions all;
  for (const Bytes entry : list.all(NFTA_LIST_ELEM)) {
    const Attributes attributes(entry);
    NftExpression expression(attributes.nested(NFTA_EXPR_DATA));
    for (Expression& step : expression.parse(attributes.string(NFTA_EXPR_NAME))) {
      all.push_back(std::move(step));
    }
  }
  return all;
}

Value parse_value(const Attributes& data) {
  const Bytes bytes = data.find(NFTA_DATA_VALUE).value_or(Bytes{});
  return bytes.size() <= register_bytes ? Value(bytes.begin(), bytes.end()) : Value{};
}

Verdict parse_verdict(const Attributes& data) {
  const Attributes verdict = data.nested(NFTA_DATA_VERDICT);
  const std::string chain(verdict.string(NFTA_VERDICT_CHAIN));
  switch (int32_t(number_of(verdict, NFTA_VERDICT_CODE, NF_QUEUE))) {
    case NF_ACCEPT: return {Verdict::Code::accept};
    case NF_DROP: return {Verdict::Code::drop};
    case NFT_CONTINUE: return {Verdict::Code::next_rule};
    case NFT_RETURN: return {Verdict::Code::back};
    case NFT_JUMP: return {Verdict::Code::jump, chain};
    case NFT_GOTO: return {Verdict::Code::go_to, chain};
    default: return {Verdict::Code::jump};  // to no chain, which is judged as unknown
  }
}

}  // namespace ipoib::netfilter

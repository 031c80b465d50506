#include <gtest/gtest.h>

#include <random>
#include <set>

#include "protocol/wire/cm.hpp"
#include "protocol/wire/sa.hpp"
#include "support/captures.hpp"

namespace ipoib {
namespace {

const Gid first_gid = Gid::of(Guid{0x0102030405060708});
const Gid second_gid = Gid::of(Guid{0x1112131415161718});
const std::string first_hex = "fe800000000000000102030405060708";
const std::string second_hex = "fe800000000000001112131415161718";

// Hexadecimal at the given offsets, and zeros elsewhere.
Mad golden(const std::map<size_t, std::string>& parts) {
  Mad mad{};
  for (auto [offset, hex] : parts) {
    std::erase(hex, ' ');
    for (size_t i = 0; i < hex.size() / 2; ++i) {
      mad.at(offset + i) = uint8_t(std::stoi(hex.substr(2 * i, 2), nullptr, 16));
    }
  }
  return mad;
}

void expect_bytes(const SaMessage& message, const Mad& bytes) {
  EXPECT_EQ(encode(message), bytes);
  EXPECT_EQ(decode_sa(bytes), message);
}

// The IDs and private data are the same in each.
void expect_bytes(const CmBody& body, const std::string& attribute, const std::string& hex,
                  size_t private_offset) {
  const CmMessage message{9, CommId{0xa1a2a3a4}, CommId{0xb1b2b3b4}, body, {Qpn{0x48}, 65524}};
  const Mad bytes = golden({{0, "01070203 00000000 0000000000000009" + attribute},
                            {24, "a1a2a3a4 b1b2b3b4" + hex},
                            {24 + private_offset, "00000048 0000fff4"}});
  EXPECT_EQ(encode(message), bytes);
  EXPECT_EQ(decode_cm(bytes), message);
}

TEST(SaCodec, Join) {
  const McMemberRecord record{first_gid, second_gid, 0xb1b,   Lid{0xc001}, {4}, 0x21, {0x8123}, {7},
                              {0x12},    5,          0xabcde, 0x40,        2,   3,    true};
  expect_bytes(
      {MadMethod::set, MadStatus::ok, 0x1122334455667788, member_mask::create, record},
      golden({{0, "01030202 00000000 1122334455667788 0038"},
              {44, "0007 0000 00000000000173f7"},
              {56, first_hex + second_hex + "00000b1b c001 84 21 8123 87 92 5abcde40 23 80"}}));
}

TEST(SaCodec, Path) {
  const PathRecord record{0x42, first_gid, second_gid, Lid{3}, Lid{4}, true, 0xabcde, 0x40,   0x21,
                          true, 1,         {0x8123},   0x567,  8,      {5},  {16},    {0x12}, 9};
  expect_bytes(
      {MadMethod::get_response, MadStatus::no_records, 1, path_mask::query, record},
      golden({{0, "01030281 03000000 0000000000000001 0035"},
              {44, "0008 0000 000000000000340c 0000000000000042"},
              {64, first_hex + second_hex + "0003 0004 8abcde40 21 81 8123 5678 859092 09"}}));
}

TEST(SaCodec, Subscription) {
  expect_bytes({.method = MadMethod::set,
                .record = InformInfo{.trap = Trap::group_created, .response_time = 18}},
               golden({{0, "01030202"},
                       {16, "0003"},
                       {44, "0005"},
                       {72, "ffff 0000 0000 01 01 0003 0042 00000112 00000004"}}));
}

TEST(SaCodec, Report) {
  const Notice notice{.trap = Trap::group_deleted,
                      .issuer_lid = Lid{1},
                      .gid = first_gid,
                      .issuer_gid = second_gid};
  expect_bytes({.method = MadMethod::report, .record = notice}, golden({{0, "01030206"},
                                                                        {16, "0002"},
                                                                        {44, "000a"},
                                                                        {56, "83000004 0043 0001"},
                                                                        {72, first_hex},
                                                                        {120, second_hex}}));
}

TEST(SaCodec, Capabilities) {
  const ClassPortInfo info{.capabilities = 0x2602,
                           .capabilities2 = ClassPortInfo::send_only_full_members,
                           .response_time = 16};
  expect_bytes({.record = info},
               golden({{0, "01030201"}, {16, "0001"}, {44, "0009"}, {56, "0102 2602 00020010"}}));
}

TEST(SaCodec, MasksRatesAndWords) {
  EXPECT_EQ(member_mask::leave, 0x10003);
  EXPECT_EQ(member_mask::join, 0x10083);
  EXPECT_EQ(member_mask::least_to_create, 0x130c7);
  EXPECT_EQ(rate_mbps(3), 10'000);
  EXPECT_EQ(rate_mbps(16), 100'000);
  EXPECT_EQ(rate_mbps(63), 0);
  EXPECT_EQ(explain_join_failure(MadStatus{0x0100}),
            "no resources (0x0100): the fabric's multicast LIDs are probably used up");
  EXPECT_EQ(explain_path_failure(MadStatus{0x4200}), "unknown status (0x4200)");
}

TEST(CmCodec, Request) {
  const CmPath path{Lid{4}, Lid{1}, first_gid, second_gid, 0xabcde, 3, 0x21, 0x40, 5, true, 19};
  const CmRequest request{0x1000000000000404,
                          Guid{0xc1},
                          Qpn{0x870408},
                          4,
                          2,
                          20,
                          1,
                          true,
                          0x123456,
                          17,
                          3,
                          {0x8123},
                          4,
                          6,
                          15,
                          true,
                          path};
  expect_bytes(request, "0010",
               "1000000000000404 00000000000000c1 0000000000000000 87040804 00000002 000000a3"
               "1234568b 8123 46 f8 0004 0001" +
                   first_hex + second_hex + "abcde003 21 40 58 98",
               140);
}

TEST(CmCodec, OtherMessages) {
  expect_bytes(CmReceipt{CmSubject::reply, 20}, "0011", "40 a0", 10);
  expect_bytes(CmReject{CmSubject::reply, RejectReason::consumer}, "0012", "40 00 001c", 84);
  expect_bytes(CmReject{CmSubject::other, RejectReason::timeout, Guid{0xc1}}, "0012",
               "80 10 0004 00000000000000c1", 84);
  expect_bytes(CmReply{Qpn{0xfc0407}, 0xd40a55, 1, 2, 15, 1, true, 7, true, Guid{0xc1}}, "0013",
               "00000000 fc040700 00000000 d40a5500 01 02 7b f0 00000000000000c1", 36);
  expect_bytes(CmReady{}, "0014", "", 8);
  expect_bytes(CmDisconnect{Qpn{0x123456}}, "0015", "12345600", 12);
  expect_bytes(CmDisconnected{}, "0016", "", 8);
}

TEST(MadCodec, RefusesOtherClassesAndVersions) {
  EXPECT_FALSE(decode_sa(golden({{0, "02030201"}})));
  EXPECT_FALSE(decode_sa(golden({{0, "01030101"}})));
  EXPECT_FALSE(decode_sa(encode(CmMessage{})));
  EXPECT_FALSE(decode_cm(encode(SaMessage{})));
  EXPECT_FALSE(decode_cm(golden({{0, "01070203"}, {16, "0017"}})));
  EXPECT_FALSE(service_qpn(0x1000000001000048));
}

TEST(MadCodec, WhateverIsReadSurvivesBeingWritten) {
  std::mt19937 random(1);
  const std::array<uint16_t, 6> sa_attributes{1, 2, 3, 0x35, 0x38, 0x99};
  for (size_t round = 0; round < 1'000; ++round) {
    Mad mad;
    for (uint8_t& byte : mad) byte = uint8_t(random());
    store(&mad[0], Be24{0x010302});
    store(&mad[16], Be16{sa_attributes[round % sa_attributes.size()]});
    const SaMessage sa = decode_sa(mad).value();
    ASSERT_EQ(decode_sa(encode(sa)), sa);
    store(&mad[0], Be32{0x01070203});
    store(&mad[16], Be16{uint16_t(0x10 + round % 7)});
    const CmMessage cm = decode_cm(mad).value();
    ASSERT_EQ(decode_cm(encode(cm)), cm);
  }
}

// Our reading of a MAD, under tshark's field names less "infiniband.".
struct Reading {
  void add(const std::string& name, auto value) { numbers[prefix + name] = uint64_t(value); }
  void add(const std::string& name, const Gid& gid) { texts[prefix + name] = to_string(gid); }
  void add(const std::string& name, const Selected& value) {
    add(name, value.code);
    add(name + "selector", value.selector);
  }
  void add(const CmPrivateData& data) {
    const uint32_t qpn = uint32_t(data.ud_qpn);
    for (const uint32_t word : {qpn, data.receive_size}) {
      for (const int shift : {24, 16, 8, 0}) {
        starts[prefix + "private"] += fmt::format("{:02x}", word >> shift & 0xff);
      }
    }
  }

  std::string prefix;
  std::map<std::string, uint64_t> numbers;
  std::map<std::string, std::string> texts, starts;
};

void read_path(Reading& reading, const PathRecord& path) {
  reading.prefix = "pathrecord.";
  reading.add("dgid", path.dgid);
  reading.add("sgid", path.sgid);
  reading.add("dlid", path.dlid);
  reading.add("slid", path.slid);
  reading.add("rawtraffic", path.raw_traffic);
  reading.add("flowlabel", path.flow_label);
  reading.add("hoplimit", path.hop_limit);
  reading.add("tclass", path.traffic_class);
  reading.add("reversible", path.reversible);
  reading.add("numbpath", path.path_count);
  reading.add("p_key", path.pkey.value);
  reading.add("sl", path.sl);
  reading.add("mtu", path.mtu);
  reading.add("rate", path.rate);
  reading.add("packetlifetime", path.packet_life);
  reading.add("preference", path.preference);
}

// The packet rate is left out: tshark 4.0 prints 0 where the byte on the wire is 3.
void read_request(Reading& reading, const CmRequest& request) {
  reading.prefix = "cm.req.";
  reading.add("serviceid", request.service_id);
  reading.add("localcaguid", request.ca_guid);
  reading.add("localqpn", request.qpn);
  reading.add("responderres", request.responder_resources);
  reading.add("initdepth", request.initiator_depth);
  reading.add("remoteresptout", request.remote_response_timeout);
  reading.add("transpsvctype", request.transport);
  reading.add("e2eflowctrl", request.flow_control);
  reading.add("startpsn", request.starting_psn);
  reading.add("localresptout", request.local_response_timeout);
  reading.add("retrcount", request.retry_count);
  reading.add("pkey", request.pkey.value);
  reading.add("pppmtu", request.mtu_code);
  reading.add("rnrretrcount", request.rnr_retry_count);
  reading.add("maxcmretr", request.max_cm_retries);
  reading.add("srq", request.srq);
  reading.add("prim_locallid", request.path.local_lid);
  reading.add("prim_remotelid", request.path.remote_lid);
  reading.add("prim_localgid", request.path.local_gid);
  reading.add("prim_remotegid", request.path.remote_gid);
  reading.add("prim_flowlabel", request.path.flow_label);
  reading.add("prim_tfcclass", request.path.traffic_class);
  reading.add("prim_hoplim", request.path.hop_limit);
  reading.add("prim_sl", request.path.sl);
  reading.add("prim_subnetlocal", request.path.subnet_local);
  reading.add("prim_localacktout", request.path.ack_timeout);
}

void read_reply(Reading& reading, const CmReply& reply) {
  reading.prefix = "cm.rep.";
  reading.add("localqpn", reply.qpn);
  reading.add("startpsn", reply.starting_psn);
  reading.add("respres", reply.responder_resources);
  reading.add("initdepth", reply.initiator_depth);
  reading.add("tgtackdelay", reply.target_ack_delay);
  reading.add("failoveracc", reply.failover);
  reading.add("e2eflowctrl", reply.flow_control);
  reading.add("rnrretrcount", reply.rnr_retry_count);
  reading.add("srq", reply.srq);
  reading.add("localcaguid", reply.ca_guid);
}

void read_cm(Reading& reading, const CmMessage& message) {
  reading.prefix = "cm.";
  if (const auto* request = std::get_if<CmRequest>(&message.body)) {
    reading.add("req", message.sender_id);
    read_request(reading, *request);
  } else if (const auto* reply = std::get_if<CmReply>(&message.body)) {
    reading.add("rep", message.sender_id);
    reading.add("rep.remotecommid", message.receiver_id);
    read_reply(reading, *reply);
  } else {
    reading.prefix = "cm.rtu.";
    reading.add("localcommid", message.sender_id);
    reading.add("remotecommid", message.receiver_id);
  }
  reading.add(message.private_data);
}

Reading read(const Mad& mad) {
  const MadHeader header = decode_mad_header(mad).value();
  Reading reading{"mad."};
  reading.add("mgmtclass", header.management_class);
  reading.add("classversion", header.class_version);
  reading.add("method", header.method);
  reading.add("status", header.status);
  reading.add("transactionid", header.transaction);
  reading.add("attributeid", header.attribute);
  reading.add("attributemodifier", header.modifier);
  if (const auto sa = decode_sa(mad)) {
    reading.numbers["sa.componentmask"] = sa->mask;
    read_path(reading, std::get<PathRecord>(sa->record));
  } else {
    read_cm(reading, decode_cm(mad).value());
  }
  return reading;
}

std::vector<std::string> field_names() {
  std::set<std::string> names;
  for (const Mad& mad :
       {encode(SaMessage{.record = PathRecord{}}), encode(CmMessage{}),
        encode(CmMessage{.body = CmReply{}}), encode(CmMessage{.body = CmReady{}})}) {
    const Reading reading = read(mad);
    for (const auto& [name, value] : reading.numbers) names.insert("infiniband." + name);
    for (const auto& [name, value] : reading.texts) names.insert("infiniband." + name);
    for (const auto& [name, value] : reading.starts) names.insert("infiniband." + name);
  }
  return {names.begin(), names.end()};
}

TEST(MadCapture, SaAndCmFramesReadAsInTshark) {
  if (const auto reason = test::why_no_captures()) GTEST_SKIP() << *reason;
  constexpr size_t mad_offset = 28;  // after the LRH, BTH and DETH
  std::vector<int> compared;
  for (const auto& frame : test::read_capture("infiniband.pcap", field_names())) {
    if (!frame.has("infiniband.mad.mgmtclass")) continue;
    const uint64_t management_class = frame.number_in("infiniband.mad.mgmtclass");
    if (management_class != 3 && management_class != 7) continue;
    SCOPED_TRACE(frame.number);
    const Mad mad = read_at<Mad>(frame.bytes, mad_offset).value();
    const Reading reading = read(mad);
    for (const auto& [name, value] : reading.numbers) {
      EXPECT_EQ(value, frame.number_in("infiniband." + name)) << name;
    }
    for (const auto& [name, value] : reading.texts) {
      EXPECT_EQ(value, frame.fields.at("infiniband." + name)) << name;
    }
    for (const auto& [name, value] : reading.starts) {
      EXPECT_EQ(value, frame.fields.at("infiniband." + name).substr(0, value.size())) << name;
    }
    if (const auto cm = decode_cm(mad)) {
      EXPECT_EQ(encode(*cm), mad);
    }
    compared.push_back(frame.number);
  }
  EXPECT_EQ(compared, (std::vector{7, 8, 9, 27, 28, 29, 32, 33, 34, 35, 37}));
}

}  // namespace
}  // namespace ipoib

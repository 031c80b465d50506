// What VerbsHca asks of libibverbs about its port, on the mock kernel.
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <filesystem>

#include "base/error.hpp"
#include "infiniband/verbs/verbs_hca.hpp"
#include "libmlx5/mock_kernel.hpp"

namespace {

std::deque<ibv_async_event> pending_events;
unsigned last_access = 0;

}  // namespace

// The linker prefers these to libibverbs's.
extern "C" {

int ibv_get_async_event(ibv_context* /*context*/, ibv_async_event* event) {
  errno = EAGAIN;
  if (pending_events.empty()) return -1;
  *event = pending_events.front();
  pending_events.pop_front();
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  last_access = access;
  const auto real = reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(RTLD_NEXT, __func__));
  return real(pd, addr, length, iova, access);
}
}

namespace ipoib::hca {
namespace {

class VerbsPort : public testing::Test {
 protected:
  VerbsPort() {
    libmlx5::MockKernel::install();
    put("gids/0", "fe80:0000:0000:0000:0002:c903:00ab:0001");
    put("pkeys/0", "0xffff");
    put("pkeys/1", "0x8001");
    open();
  }

  static void put(const char* name, const char* text) {
    const std::filesystem::path file =
        std::filesystem::path(std::getenv("SYSFS_PATH")) / "class/infiniband/mlx5_0/ports/1" / name;
    std::filesystem::create_directories(file.parent_path());
    // By stdio, since the mock takes a write() to its old descriptor's number for a command.
    const Handle<FILE, fclose> stream(std::fopen(file.c_str(), "w"));
    std::fprintf(stream.get(), "%s\n", text);
  }
  void open() {
    hca.reset();
    hca = verbs::open_port_without_mads({.device = libmlx5::device_name});
  }
  void raise(const ibv_async_event& event) const {
    pending_events.push_back(event);
    hca->next_event();
  }
  void raise(ibv_event_type type, int port = 1) const { raise({{.port_num = port}, type}); }
  uint16_t second_pkey() const { return hca->query_port().pkeys.at(1).value; }

  std::unique_ptr<Hca> hca;
};

TEST_F(VerbsPort, ReadsThePkeyTableOnlyAfterAnEventOfThePort) {
  EXPECT_EQ(second_pkey(), 0x8001);
  put("pkeys/1", "0x8002");
  EXPECT_EQ(second_pkey(), 0x8001);
  ibv_qp qp{.qp_num = 7};
  raise({{.qp = &qp}, IBV_EVENT_QP_LAST_WQE_REACHED});
  raise(IBV_EVENT_PKEY_CHANGE, 2);
  EXPECT_EQ(second_pkey(), 0x8001);
  raise(IBV_EVENT_PKEY_CHANGE);
  EXPECT_EQ(second_pkey(), 0x8002);
  put("pkeys/1", "0x8003");
  raise(IBV_EVENT_CLIENT_REREGISTER);
  EXPECT_EQ(second_pkey(), 0x8003);
}

TEST_F(VerbsPort, NeitherAFailedReadingNorReopeningLosesAChange) {
  EXPECT_EQ(second_pkey(), 0x8001);
  put("pkeys/1", "");
  raise(IBV_EVENT_PKEY_CHANGE);
  EXPECT_THROW(second_pkey(), Error);
  put("pkeys/1", "0x8002");
  EXPECT_EQ(second_pkey(), 0x8002);
  put("pkeys/1", "0x8003");
  open();
  EXPECT_EQ(second_pkey(), 0x8003);
}

TEST_F(VerbsPort, KnowsEveryRateThatTheKernelDoes) {
  for (const auto& [text, megabits] :
       {std::pair("2.5 Gb/sec (1X SDR)", 2'500U), std::pair("200 Gb/sec (2X NDR)", 200'000U),
        std::pair("800 Gb/sec (4X XDR)", 800'000U), std::pair("", 0U)}) {
    put("rate", text);
    raise(IBV_EVENT_PORT_ACTIVE);
    EXPECT_EQ(hca->query_port().megabits_per_second, megabits);
  }
}

TEST_F(VerbsPort, AsksForRelaxedOrderingExceptOnHaswellAndBroadwell) {
  unsigned expected = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;
#ifdef __x86_64__
  if (__builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell")) {
    expected = IBV_ACCESS_LOCAL_WRITE;
  }
#endif
  std::vector<uint8_t> memory(4096);
  EXPECT_EQ(hca->register_memory(memory.data(), memory.size())->addr, memory.data());
  EXPECT_EQ(last_access, expected);
}

}  // namespace
}  // namespace ipoib::hca

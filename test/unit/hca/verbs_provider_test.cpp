#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "device/infiniband/port_diagnoses.hpp"
#include "infiniband/verbs/provider.hpp"

namespace ipoib::hca {
namespace {

namespace fs = std::filesystem;

class Selection : public testing::Test {
 protected:
  ~Selection() override { fs::remove_all(root); }

  void write(const fs::path& file, const std::string& line) {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << line << '\n';
  }
  void add_device(const std::string& name, const std::string& pci,
                  const std::vector<std::string>& link_layers) {
    const fs::path device = fs::path("class/infiniband") / name;
    write(fs::path("devices") / pci / "numa_node", "1");
    for (size_t port = 1; port <= link_layers.size(); ++port) {
      const fs::path folder = device / "ports" / std::to_string(port);
      write(folder / "link_layer", link_layers[port - 1]);
      write(folder / "gids/0", fmt::format("fe80:0000:0000:0000:0002:c903:00ab:{:04x}", ++guids));
    }
    fs::create_directory_symlink(root / "devices" / pci, root / device / "device");
  }
  void add_three_devices() {
    add_device("mlx5_10", "0000:af:00.0", {"InfiniBand"});
    add_device("mlx5_2", "0000:3b:00.0", {"Ethernet", "InfiniBand"});
    add_device("mlx5_0", "0000:18:00.0", {"Ethernet"});
  }
  std::string chosen(const Selector& selector) {
    const Identity port = provider.find(selector);
    return fmt::format("{}/{}", port.device, port.port);
  }
  testing::AssertionResult refuses(const Selector& selector, std::string_view words) {
    try {
      provider.open(provider.find(selector));
    } catch (const Error& error) {
      const std::string_view text = error.what();
      return testing::AssertionResult(text.find(words) != std::string_view::npos) << text;
    }
    return testing::AssertionFailure() << "it opened";
  }

  fs::path root = fs::path(testing::TempDir()) / fmt::format("ipoib-sysfs-{}", ::getpid());
  VerbsProvider provider{root};
  int guids = 0;
};

TEST_F(Selection, TheDefaultIsTheFirstInfiniBandPort) {
  add_three_devices();
  EXPECT_EQ(chosen({}), "mlx5_2/2");
  EXPECT_EQ(provider.find({}).numa_node, 1);
}

TEST_F(Selection, TheDefaultIsAnActivePortOrElseOneWithALink) {
  add_three_devices();
  const Selector linked{.choice = Selector::Choice::linked};
  write("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE");  // Ethernet
  EXPECT_THROW(chosen(linked), Absent);
  write("class/infiniband/mlx5_10/ports/1/state", "2: INIT");
  EXPECT_EQ(chosen({}), "mlx5_10/1");
  EXPECT_EQ(chosen(linked), "mlx5_10/1");
  write("class/infiniband/mlx5_2/ports/2/state", "2: INIT");
  EXPECT_EQ(chosen({}), "mlx5_2/2");
  write("class/infiniband/mlx5_10/ports/1/state", "4: ACTIVE");
  EXPECT_EQ(chosen({}), "mlx5_10/1");
  EXPECT_EQ(chosen({.choice = Selector::Choice::by_name}), "mlx5_2/2");
}

TEST_F(Selection, OnlyWhatMayYetAppearIsAbsent) {
  EXPECT_THROW(chosen({}), Absent);
  EXPECT_THROW(chosen({"mlx5_1"}), Absent);
  add_device("mlx5_0", "0000:18:00.0", {"Ethernet", "InfiniBand"});
  EXPECT_THROW(chosen({"mlx5_1"}), Absent);
  EXPECT_EQ(chosen({.choice = Selector::Choice::linked}), "mlx5_0/2")
      << "the only one needs no link";
}

TEST_F(Selection, OverrunsRiseFromTheOpeningThroughAWrapAndAReset) {
  add_three_devices();
  const Identity port = provider.find({"mlx5_10"});
  EXPECT_EQ(provider.count_overruns(port), nullptr);
  const fs::path file = "class/infiniband/mlx5_10/ports/1/hw_counters/out_of_buffer";
  write(file, "4294967000");
  const std::unique_ptr<OverrunCounter> counter = provider.count_overruns(port);
  const auto rise_at = [&](const std::string& value, Duration patience = 10s) {
    write(file, value);
    for (const Instant end = Clock::now() + patience; Clock::now() < end;) {
      if (const uint64_t rise = counter->take(); rise != 0) return rise;
      std::this_thread::sleep_for(5ms);
    }
    return uint64_t{0};
  };
  EXPECT_EQ(rise_at("4294967290"), 290U);
  EXPECT_EQ(rise_at("1000"), 1006U);
  EXPECT_EQ(rise_at("3", 300ms), 0U);
}

TEST_F(Selection, IbCmIsUnloadedAfterEachOfItsUsersOnce) {
  for (const char* holder :
       {"ib_cm/holders/ib_srp", "ib_cm/holders/rdma_cm", "rdma_cm/holders/ib_srp",
        "rdma_cm/holders/rds_rdma", "rds_rdma/holders/top"}) {
    write(fs::path("sys/module") / holder, "");
  }
  const std::string remedy = ib_cm_in_the_way("", root).remedy;
  EXPECT_NE(remedy.find("`modprobe -r ib_srp top rds_rdma rdma_cm ib_cm`"), std::string::npos)
      << remedy;
}

TEST_F(Selection, APortHasManyNames) {
  add_three_devices();
  for (const char* name : {"mlx5_10", "0000:af:00.0", "AF:00.0", "0x0002c90300ab0001",
                           "0002:C903:00AB:0001", "00:02:c9:03:00:ab:00:01", "2c90300ab0001"}) {
    EXPECT_EQ(chosen({name}), "mlx5_10/1") << name;
  }
}

TEST_F(Selection, WithNoInfiniBandPortItSuggestsTheEmbeddedFabric) {
  EXPECT_TRUE(refuses({}, R"(device = "soft0")"));
  add_device("mlx5_0", "0000:18:00.0", {"Ethernet"});
  EXPECT_TRUE(refuses({}, R"(device = "soft0")"));
  EXPECT_TRUE(refuses({}, "Ethernet mode"));
}

TEST_F(Selection, RefusalsNameTheRemedy) {
  add_three_devices();
  EXPECT_TRUE(refuses({"mlx5_7"}, "mlx5_10 port 1 (0000:af:00.0"));
  EXPECT_TRUE(refuses({"mlx5_2", 3}, "no InfiniBand port 3"));
  EXPECT_TRUE(refuses({"mlx5_2", 1}, "LINK_TYPE_P1"));
  EXPECT_TRUE(refuses({"mlx5_0"}, "[[ethernet]]"));
  EXPECT_TRUE(refuses({"mlx5_10"}, "modprobe ib_uverbs"));
  write("class/infiniband_verbs/uverbs-absent/ibdev", "mlx5_10");
  EXPECT_TRUE(refuses({"mlx5_10"}, "cannot open /dev/infiniband/uverbs-absent"));
}

}  // namespace
}  // namespace ipoib::hca

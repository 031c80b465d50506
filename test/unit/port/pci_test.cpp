#include "ethernet/pci.hpp"

#include <gmock/gmock.h>
#include <infiniband/verbs.h>
#include <rte_dev.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "device/eal.hpp"
#include "ethernet/ethdev.hpp"

namespace ipoib {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Pci : public testing::Test {
 protected:
  static constexpr const char* address = "0000:3b:00.0";

  ~Pci() override { fs::remove_all(root); }

  static void write(const fs::path& file, const std::string& text) {
    fs::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }
  // No PMD has these IDs.
  void add_function(const std::string& name, const std::string& driver) const {
    for (const char* file : {"vendor", "device", "subsystem_vendor", "subsystem_device", "class"}) {
      write(devices / name / file, "0x1");
    }
    write(devices / name / "resource", "0 0 0\n0 0 0\n0 0 0\n0 0 0\n0 0 0\n0 0 0");
    fs::create_symlink("../../drivers/" + driver, devices / name / "driver");
  }
  void add_netdev(const std::string& name, int ifindex, int port, int type = 1) const {
    const fs::path folder = devices / address / "net" / name;
    write(folder / "ifindex", std::to_string(ifindex));
    write(folder / "dev_port", std::to_string(port));
    write(folder / "type", std::to_string(type));
    fs::create_directories(root / "class/net" / name);
    fs::create_symlink(devices / address, root / "class/net" / name / "device");
  }
  void expect_refusal(const std::string& devargs, const std::string& text) const {
    EXPECT_THAT([&] { adapters.plan_probe(devargs); }, ThrowsMessage<Error>(HasSubstr(text)));
  }

  fs::path root = fs::temp_directory_path() / fmt::format("ipoib-pci-{}", getpid());
  fs::path devices = root / "bus/pci/devices";
  PciAdapters adapters{root};
};

TEST_F(Pci, ADeviceOfTheKernelsIsNeverProbed) {
  expect_refusal(address, "there is no PCI device");
  add_function(address, "virtio-pci");
  add_netdev("eth0", 2, 0);
  expect_refusal("3b:00.0,vectorized=1", "bound to the kernel's virtio-pci");
  EXPECT_EQ(adapters.devargs_of("eth0", 2), std::nullopt);
}

TEST_F(Pci, OnlyADeviceWithoutAnIommuNeedsPhysicalAddresses) {
  add_function(address, "vfio-pci");
  add_function("0000:3b:00.1", "uio_pci_generic");
  EXPECT_EQ(adapters.plan_probe("3b:00.0,x=1").devargs, "3b:00.0,x=1");
  EXPECT_FALSE(adapters.needs_physical_addresses(address));
  EXPECT_TRUE(adapters.needs_physical_addresses("0000:3b:00.1"));
  write(devices / address / "iommu_group/name", "vfio-noiommu");
  EXPECT_TRUE(adapters.needs_physical_addresses(address));
}

TEST_F(Pci, AConnectXAndItsInterfaceFindEachOther) {
  add_function(address, "mlx5_core");
  expect_refusal(address, "Ethernet mode");
  add_netdev("enp59s0f0", 4, 0);
  add_netdev("a-representor", 9, 0);
  EXPECT_EQ(adapters.plan_probe(address).netdev, "enp59s0f0");
  EXPECT_EQ(adapters.devargs_of("enp59s0f0", 4), address);
  EXPECT_EQ(adapters.devargs_of("a-representor", 9), std::nullopt);
  EXPECT_EQ(adapters.devargs_of("enp59s0f0", 5), std::nullopt) << "of another namespace";
}

TEST_F(Pci, OnlyTheEthernetPortOfAConnectX3IsProbed) {
  add_function(address, "mlx4_core");
  add_netdev("ib0", 4, 0, 32);
  add_netdev("eth1", 5, 1);
  EXPECT_EQ(adapters.plan_probe(address).devargs, "0000:3b:00.0,port=1");
  EXPECT_EQ(adapters.plan_probe("0000:3b:00.0,port=1").netdev, "eth1");
  EXPECT_EQ(adapters.devargs_of("eth1", 5), "0000:3b:00.0,port=1");
  expect_refusal("0000:3b:00.0,port=0", "Ethernet mode");
}

// EAL starts once in a process, so this is all one test.
TEST_F(Pci, EalScansNoDeviceUnaskedAndLeavesForkProtectionOff) {
  add_function(address, "vfio-pci");
  add_function("0000:3b:00.1", "vfio-pci");
  setenv("SYSFS_PCI_DEVICES", devices.c_str(), 1);
  const Eal eal({"test", "--no-huge", "-m", "64", "--no-telemetry", "-b", "3b:00.1"});
  const auto scanned = [] {
    std::vector<std::string> names;
    rte_dev_iterator iterator{};
    rte_dev_iterator_init(&iterator, "bus=pci");
    while (const rte_device* device = rte_dev_iterator_next(&iterator)) {
      names.emplace_back(rte_dev_name(device));
    }
    return names;
  };
  EXPECT_THAT(scanned(), testing::IsEmpty());
  EXPECT_THAT([] { const Ethdev port(address); },
              ThrowsMessage<Error>(HasSubstr("install the one for this adapter")));
  EXPECT_THAT(scanned(), testing::ElementsAre(address));
  EXPECT_THAT([] { require_probe_allowed("0000:3b:00.1"); },
              ThrowsMessage<Error>(HasSubstr("blocked")));
  EXPECT_EQ(ibv_fork_init(), EINVAL);
  EXPECT_STREQ(getenv("RDMAV_ALLOW_DISASSOC_DESTROY"), "1");
}

}  // namespace
}  // namespace ipoib

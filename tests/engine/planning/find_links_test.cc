#include "engine/planning/find_links.h"

#include <cstdio>

#include "kernels/dense/tensor_ops.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

// Six GPUs. The first four have an NVSwitch, the next two a bridge, and a seventh is another
// user's.
int switch_numbers[] = {0, 0, 0, 0, 1, 1};

int NumberOfGpu(Nvml::Gpu gpu) { return static_cast<int>(static_cast<int*>(gpu) - switch_numbers); }

Nvml FakeNvml() {
  return {.count =
              [](unsigned* gpus) {
                *gpus = 7;
                return 0;
              },
          .handle =
              [](unsigned index, Nvml::Gpu* gpu) {
                if (index == 6) return 4;  // NVML_ERROR_NO_PERMISSION
                *gpu = &switch_numbers[index];
                return 0;
              },
          .uuid =
              [](Nvml::Gpu gpu, char* text, unsigned length) {
                std::snprintf(text, length, "GPU-61626364-6566-6768-696a-6b6c6d6e6f3%d",
                              NumberOfGpu(gpu));
                return 0;
              },
          .peer_status =
              [](Nvml::Gpu from, Nvml::Gpu to, int capability, int* status) {
                const bool joined = *static_cast<int*>(from) == *static_cast<int*>(to);
                *status = capability != 2 || joined ? 0 : 5;  // PCIe has the other capabilities.
                return 0;
              }};
}

LinkSource SourceAmong(const std::vector<int>& numbers, const Nvml& nvml = FakeNvml()) {
  std::vector<uint64_t> gpus;
  for (const int number : numbers) gpus.push_back(HashName(Cat("abcdefghijklmno", number)));
  const FoundLink link = FindGpuLink(nvml, gpus, kH100);
  EXPECT_EQ(link.rate > 100e9, link.source == LinkSource::kNvlink);
  EXPECT_EQ(link.rate == 0, link.source == LinkSource::kAssumed);
  return link.source;
}

TEST(FindLinksTest, NvlinkMustJoinEveryTwoGpusOfTheJob) {
  EXPECT_EQ(SourceAmong({3, 0, 1, 2}), LinkSource::kNvlink);
  EXPECT_EQ(SourceAmong({4, 5, 4}), LinkSource::kNvlink);
  EXPECT_EQ(SourceAmong({0, 1, 4, 5}), LinkSource::kPcie);
}

TEST(FindLinksTest, WhatNvmlCannotTellStaysUnknown) {
  EXPECT_EQ(SourceAmong({2, 2}), LinkSource::kAssumed);
  EXPECT_EQ(SourceAmong({0, 1, 6}), LinkSource::kAssumed);
  Nvml failing = FakeNvml();
  failing.peer_status = [](Nvml::Gpu, Nvml::Gpu, int, int*) { return 999; };
  EXPECT_EQ(SourceAmong({0, 1}, failing), LinkSource::kAssumed);
}

class NetworkPortsTest : public testing::Test {
 protected:
  void Put(const std::string& name, const char* line) { folder_.Write(name, Cat(line, "\n")); }
  void AddAdapter(int number, const char* rate, const char* state = "4: ACTIVE") {
    Put(Cat("infiniband/mlx5_", number, "/ports/1/rate"), rate);
    Put(Cat("infiniband/mlx5_", number, "/ports/1/state"), state);
  }
  void AddInterface(const char* name, const char* speed, const char* state, bool physical = true) {
    Put(Cat("net/", name, "/speed"), speed);
    Put(Cat("net/", name, "/operstate"), state);
    if (physical) Put(Cat("net/", name, "/device/vendor"), "0x8086");
  }
  FoundLink Find(int ranks, bool gpu) { return FindNetworkLink(folder_.Path(""), ranks, gpu); }

  TempDir folder_;
};

TEST_F(NetworkPortsTest, EachGpuTakesAtMostOneActiveRdmaPort) {
  for (int i = 0; i < 4; ++i) AddAdapter(i, "400 Gb/sec (4X NDR)");
  AddAdapter(4, "100 Gb/sec (4X EDR)");
  AddAdapter(5, "800 Gb/sec (4X XDR)", "1: DOWN");
  AddInterface("eth0", "1000", "up");
  EXPECT_EQ(Find(4, true).source, LinkSource::kRdma);
  EXPECT_DOUBLE_EQ(Find(2, true).rate, 40e9);
  EXPECT_DOUBLE_EQ(Find(8, true).rate, 21.25e9);
  EXPECT_DOUBLE_EQ(Find(8, false).rate, 5e9);
}

TEST_F(NetworkPortsTest, WithoutRdmaTheRanksShareTheFastestRealInterface) {
  EXPECT_EQ(Find(4, true).rate, 0);
  AddAdapter(0, "fast");
  AddInterface("docker0", "100000", "up", /*physical=*/false);
  AddInterface("virtio", "-1", "up");
  AddInterface("unknown", "4294967295", "up");
  AddInterface("unplugged", "100000", "down");
  EXPECT_EQ(Find(4, true).rate, 0);
  AddInterface("eth0", "1000", "up");
  AddInterface("eth1", "25000", "up");
  EXPECT_EQ(Find(4, true).source, LinkSource::kEthernet);
  EXPECT_DOUBLE_EQ(Find(4, true).rate, 0.625e9);
}

TEST(FindLinksTest, ThePlanTakesTheConfigsRateOrTheSlowestFoundAndNamesAGuess) {
  std::vector<Site> sites = {{.node = 0}, {.node = 0}, {.node = 1}, {.node = 1}};
  EXPECT_EQ(DescribeLinks({}, kCpu, sites),
            "a rank sends 4 GB/s inside its node (a guess) and 0.5 GB/s to other nodes (a guess)");
  sites[0].inside_node = {LinkSource::kNvlink, 360e9};
  sites[2].inside_node = {LinkSource::kPcie, 20e9};
  sites[2].between_nodes = {LinkSource::kEthernet, 2e9};
  const ClusterConfig config = {.link_between = 7};
  EXPECT_EQ(DescribeLinks(config, kH100, sites),
            "a rank sends 20 GB/s inside its node (PCIe) and 7 GB/s to other nodes "
            "(cluster.link_between)");
  EXPECT_EQ(DescribeMachine(config, kH100, sites).hardware.inside_node.rate, 20e9);
  EXPECT_EQ(DescribeMachine(config, kH100, sites).hardware.between_nodes.rate, 7e9);
  EXPECT_EQ(DescribeMachine({}, kH100, sites).hardware.between_nodes.rate, 2e9);
}

}  // namespace
}  // namespace shoal

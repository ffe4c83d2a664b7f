// Memory, graphs and whole-tensor operations.
#include <cmath>

#include "kernels/dense/tensor_ops.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

class RuntimeTest : public DeviceTest {
 protected:
  uint64_t Digest(const std::vector<AddToDigest>& parts) {
    uint64_t* digest = Upload<uint64_t>({0});
    for (AddToDigest part : parts) {
      part.digest = digest;
      stream().Launch(part);
    }
    return Download(digest, 1)[0];
  }
};
SHOAL_ON_EACH_DEVICE(RuntimeTest);

TEST_P(RuntimeTest, MemoryStartsAtZeroAndItsPeakIsKept) {
  Buffer<int32_t> buffer;
  Must(buffer.Allocate(device(), 1000));
  EXPECT_THAT(Download(buffer.data(), 1000), testing::Each(0));
  Must(buffer.Allocate(device(), 10));
  EXPECT_EQ(device().peak_bytes(), 4000);
}

TEST_P(RuntimeTest, EachKindOfMemoryKeepsToItsLimit) {
  device().set_limits({.device = 1000, .host = 500});
  Buffer<char> managed;
  Buffer<char> host;
  Buffer<char> more;
  Must(managed.Allocate(device(), 600, Memory::kManaged));
  Must(host.Allocate(device(), 500, Memory::kHost));
  EXPECT_THAT(Download(managed.data(), 600), testing::Each(0));
  EXPECT_THAT(Download(host.data(), 500), testing::Each(0));
  EXPECT_THAT(std::string(more.Allocate(device(), 401).message()),
              testing::HasSubstr("cluster.device_memory is 1.0 kB, of which 600 B are taken"));
  EXPECT_THAT(std::string(more.Allocate(device(), 1, Memory::kHost).message()),
              testing::HasSubstr("cluster.host_memory"));
  Must(more.Allocate(device(), 400));
  Must(host.Allocate(device(), 499, Memory::kHost));
  EXPECT_EQ(device().peak_bytes(), 1000);
}

TEST_P(RuntimeTest, TooMuchMemoryIsRefusedAndLeavesTheDeviceUsable) {
  Buffer<char> buffer;
  for (const Memory memory : {Memory::kDevice, Memory::kManaged, Memory::kHost}) {
    const absl::Status status = buffer.Allocate(device(), 10'000'000'000'000, memory);
    EXPECT_TRUE(absl::IsResourceExhausted(status));
    EXPECT_THAT(std::string(status.message()), testing::HasSubstr("10.0 TB"));
  }
  EXPECT_THAT(Download(Upload<int>({5}), 1), testing::ElementsAre(5));
}

TEST_P(RuntimeTest, AReplayedGraphReadsNewValuesAcrossStreams) {
  const auto side = Must(device().NewStream(Priority::kLow));
  int* cells = Upload<int>({0, 0, 0});
  Graph graph;
  Graph nested;
  for (const int value : {3, 4}) {
    stream().Copy(cells, &value, 1);
    stream().Replay(graph, [&] {
      side->WaitFor(stream());
      side->Replay(nested, [&] { side->Copy(cells + 1, cells, 1); });
      stream().WaitFor(*side);
      stream().Copy(cells + 2, cells + 1, 1);
    });
    EXPECT_THAT(Download(cells, 3), testing::Each(value));
  }
}

TEST_P(RuntimeTest, Bf16RoundsToNearestEven) {
  const double unit = 0x1p-7;
  const Table wide = {1, 4, {1 + unit / 2, 1 + 3 * unit / 2, 1 + 0.51 * unit, -1 - 0.49 * unit}};
  const Matrix narrow = Poisoned(1, 4, DType::kBf16);
  stream().Launch(Convert{Upload(wide, DType::kFp32), narrow});
  EXPECT_THAT(Download(narrow).values, testing::ElementsAre(1, 1 + 2 * unit, 1 + unit, -1));
}

TEST_P(RuntimeTest, InitialValuesAreUniformAndDependOnlyOnTheirPlace) {
  const Matrix whole = Poisoned(500, 200, DType::kFp32);
  const Matrix part = Poisoned(20, 7, DType::kFp32);
  stream().Launch(FillRandom{.values = whole, .key = 1, .range = 3});
  stream().Launch(FillRandom{part, 100, 50, 1, 3});
  EXPECT_TRUE(AllClose(Download(part), Download(whole.Block(100, 50, 20, 7)), 0));

  int sixths[6] = {};
  for (const double value : Download(whole).values) {
    ASSERT_TRUE(value >= -3 && value < 3);
    ++sixths[static_cast<int>(value + 3)];
  }
  for (const int count : sixths) EXPECT_NEAR(count, 100000 / 6.0, 600);  // Five sigma.
}

TEST_P(RuntimeTest, TheDigestIgnoresCutsButNotValuesPlacesOrNames) {
  Table table = RandomTable(300, 200);
  const Matrix m = Upload(table, DType::kFp32);
  const uint64_t whole = Digest({{m, 0, 0, 1}});
  EXPECT_EQ(Digest({{m.Block(0, 0, 100, 200), 0, 0, 1},
                    {m.Block(100, 0, 200, 33), 100, 0, 1},
                    {m.Block(100, 33, 200, 167), 100, 33, 1}}),
            whole);
  EXPECT_NE(Digest({{m, 0, 0, 2}}), whole);
  EXPECT_NE(Digest({{m, 1, 0, 1}}), whole);
  table(299, 199) = std::nextafter(static_cast<float>(table(299, 199)), 2.0F);
  EXPECT_NE(Digest({{Upload(table, DType::kFp32), 0, 0, 1}}), whole);
}

}  // namespace
}  // namespace shoal

// The W4A16 family's metrics and cost model, for machines that need not be here.
#include "kernels/quantized/quantized_family.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <string>

namespace shoal {
namespace {

constexpr GemmMachine kH100 = {90, 132, 228 << 10, true};
constexpr GemmMachine kA100 = {80, 108, 164 << 10};
constexpr GemmMachine kL4 = {89, 58, 100 << 10};
constexpr GemmMachine kEightThreads = {.multiprocessors = 8};

QuantizedGemm ShapeOnly(int64_t samples, int64_t inputs, int64_t outputs) {
  return {.a = {nullptr, DType::kBf16, samples, inputs, inputs},
          .weights = {outputs, inputs},
          .c = {nullptr, DType::kBf16, samples, outputs, outputs}};
}

std::map<std::string, int> MembersByName() {
  std::map<std::string, int> members;
  for (int i = 0; i < QuantizedMemberCount(); ++i) members[QuantizedMemberName(i)] = i;
  return members;
}

TEST(QuantizedFamilyTest, MetricsAndLayoutFollowFromTheTiling) {
  const std::map<std::string, int> members = MembersByName();
  EXPECT_EQ(members.size(), QuantizedMemberCount());
  const int member = members.at("wgmma_128x128_warp16_slices1_stages5_split2");
  // 3 x 24 tiles, each in two parts of 4 chunks.
  const MemberMetrics metrics = QuantizedMemberMetrics(kH100, ShapeOnly(300, 1000, 3000), member);
  EXPECT_EQ(metrics.shared_bytes, 5 * (128 * 256 + 128 * 80) + 1024);
  EXPECT_EQ(metrics.resident_blocks, 1);
  EXPECT_EQ(metrics.blocks, 144);
  EXPECT_EQ(metrics.waves, 2);
  EXPECT_DOUBLE_EQ(metrics.wave_efficiency, 144.0 / 264);
  EXPECT_DOUBLE_EQ(metrics.tile_efficiency, 300.0 / 384 * 1000 / 1024 * 3000 / 3072);
  EXPECT_THAT(QuantizedMemberLayout(member),
              testing::HasSubstr("128 samples x 128 outputs, over 1/2 of the inputs"));
  EXPECT_STREQ(QuantizedMemberMetrics(kA100, ShapeOnly(300, 1000, 3000), member).refusal,
               "it needs sm_90a");
}

TEST(QuantizedFamilyTest, ThePickCanRunAndFitsTheMachine) {
  std::mt19937_64 random(7);
  const auto size = [&](int bits) {
    const uint64_t most = uint64_t{1} << random() % bits;
    return static_cast<int64_t>(1 + random() % most);
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const QuantizedGemm gemm = ShapeOnly(size(24), size(21), size(21));
    for (const GemmMachine& machine : {kH100, kA100, kL4, kEightThreads}) {
      const int pick = CheapestQuantizedMember(machine, gemm);
      const MemberMetrics metrics = QuantizedMemberMetrics(machine, gemm, pick);
      ASSERT_EQ(metrics.refusal, nullptr);
      ASSERT_LE(metrics.shared_bytes * metrics.resident_blocks, machine.shared_bytes);
      ASSERT_GT(metrics.microseconds, 0);
      for (const double share : {metrics.tile_efficiency, metrics.wave_efficiency}) {
        ASSERT_TRUE(share > 0 && share <= 1) << QuantizedMemberName(pick) << ": " << share;
      }
    }
  }
}

TEST(QuantizedFamilyTest, FewSamplesReadTheCodesAndManyUnpackThemOnAGpu) {
  const auto pick = [](const GemmMachine& machine, int64_t samples) {
    return QuantizedMemberName(CheapestQuantizedMember(machine, ShapeOnly(samples, 512, 3456)));
  };
  for (const GemmMachine& gpu : {kH100, kA100, kL4}) {
    EXPECT_THAT(pick(gpu, 1), testing::StartsWith("mma_"));
    EXPECT_EQ(pick(gpu, 8192), "unpacked");
  }
  EXPECT_EQ(pick(kEightThreads, 1), "simd");
  EXPECT_EQ(pick(kEightThreads, 8192), "simd");
}

}  // namespace
}  // namespace shoal

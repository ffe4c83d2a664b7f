#include "engine/dense/fp8_layers.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/planning/dense_cost.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

TEST(Fp8LayersTest, AGpuBeforeAdaIsRefusedAsBadInput) {
  for (const int capability : {89, 90, 100, 120}) {
    EXPECT_TRUE(CheckGpuHasFp8("a GPU", capability).ok()) << capability;
  }
  for (const int capability : {80, 86, 87}) {
    EXPECT_TRUE(absl::IsInvalidArgument(CheckGpuHasFp8("a GPU", capability))) << capability;
  }
  EXPECT_THAT(std::string(CheckGpuHasFp8("NVIDIA A100", 80).message()),
              testing::HasSubstr("8.9 or more, but NVIDIA A100 has 8.0"));
}

TEST(Fp8LayersTest, ThePlannerCountsTheCodesAndTheFasterProducts) {
  const auto price = [](const std::string& precision) {
    const Config config = Must(
        LoadConfig(SHOAL_SOURCE_DIR "/configs/bench/dlrm.yaml",
                   {"model.precision=" + precision, "model.top=[1024]", "model.bottom=[128]"}));
    return PriceDenseLayers(config, DType::kBf16, 1000);
  };
  const DenseCost wide = price("bf16");
  const DenseCost narrow = price("fp8");
  // Only the top layer, of 480 x 1024, is in FP8. Its transposed rows are padded to 1008 samples.
  const int codes = (1000 + 1008) * (480 + 1024) + 2 * 480 * 1024;
  EXPECT_EQ(narrow.bytes - wide.bytes, codes + 3 * (16 + 4 + 1) * sizeof(float));
  EXPECT_EQ(wide.top.fp8_flops, 0);
  EXPECT_EQ(narrow.top.fp8_flops, 2 * 2.0 * 1000 * 480 * 1024);
  EXPECT_EQ(narrow.top.flops + narrow.top.fp8_flops, wide.top.flops);
  EXPECT_GT(narrow.top.bytes, wide.top.bytes);
}

}  // namespace
}  // namespace shoal

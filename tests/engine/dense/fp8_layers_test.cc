#include "engine/dense/fp8_layers.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/dense/dense_model.h"
#include "engine/planning/dense_cost.h"
#include "kernels/dense/tensor_ops.h"
#include "tests/support/device_test.h"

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
    return PriceDenseLayers(config, kH200, DType::kBf16, 1000);
  };
  const DenseCost wide = price("bf16");
  const DenseCost narrow = price("fp8");
  // Only the top layer, of 480 x 1024, is in FP8. Its transposed rows are padded to 1008 samples.
  const int codes = (1000 + 1008) * (480 + 1024) + 2 * 480 * 1024;
  EXPECT_EQ(narrow.bytes - wide.bytes, codes + (3 * (16 + 4 + 1) + 1) * sizeof(float));
  const auto flops = [](const DenseCost& cost, Arithmetic arithmetic) {
    double sum = 0;
    for (const auto* pass : {&cost.top, &cost.data}) {
      for (const KernelWork& kernel : *pass)
        sum += kernel.arithmetic == arithmetic ? kernel.flops : 0;
    }
    return sum;
  };
  constexpr double kForwardAndBackward = 2 * 2.0 * 1000 * 480 * 1024;
  EXPECT_EQ(flops(wide, kFp8Products), 0);
  EXPECT_EQ(flops(wide, kBf16Products), kForwardAndBackward);
  EXPECT_EQ(flops(narrow, kFp8Products), kForwardAndBackward);
  EXPECT_EQ(flops(narrow, kBf16Products), 0);
}

using Fp8ModelTest = DeviceTest;
SHOAL_ON_EACH_DEVICE(Fp8ModelTest);

TEST_P(Fp8ModelTest, LeadingRowsAloneGetTheLogitsThatTheyHaveInTheBatch) {
  constexpr int kSamples = 70;
  const Config config =
      Must(LoadConfig(SHOAL_SOURCE_DIR "/configs/bench/small.yaml",
                      {"model.precision=fp8", "model.interaction=cross",
                       "model.cross={layers: 2, rank: 64}", "model.bottom=[64, 67]"}));
  const auto model = Must(DenseModel::Create(device(), stream(), config, DType::kBf16, kSamples));
  const Activation& x0 = model->pooled();
  stream().Launch(Convert{Upload(RandomTable(kSamples, x0.width), DType::kFp32), x0.values});
  const Matrix numeric = Upload(RandomTable(kSamples, 13), DType::kFp32);
  const float* ones = Upload(std::vector<float>(kSamples, 1));
  const Targets targets = {ones, ones, ones};
  model->MeasureFp8(stream(), numeric, targets);
  model->fp8().RecordMaxima(stream());

  const auto logits = [&](const Matrix& values, int64_t samples) {
    model->ForwardBottom(stream(), FirstRows(values, samples));
    model->ForwardTop(stream(), {}, samples);
    return Download(model->heads().outputs(), kSamples);
  };
  const std::vector<float> whole = logits(numeric, kSamples);
  for (const int samples : {1, 37}) {
    std::vector<float> expected = logits(Upload(RandomTable(kSamples, 13), DType::kFp32), kSamples);
    ASSERT_GT(std::abs(expected[0] - whole[0]), 1e-5);
    std::copy_n(whole.begin(), samples, expected.begin());
    EXPECT_THAT(logits(numeric, samples),
                testing::Pointwise(testing::FloatNear(GetParam() == DeviceKind::kCpu ? 1e-5 : 3e-3),
                                   expected));
  }
}

}  // namespace
}  // namespace shoal

// The dense update's driver and the schedule. tests/peers checks the rules against torch.optim.
#include <algorithm>
#include <cmath>

#include "optim/schedule.h"
#include "optim/update_dense.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

class UpdateDenseTest : public DeviceTest {};
SHOAL_ON_EACH_DEVICE(UpdateDenseTest);

TEST_P(UpdateDenseTest, AdamFollowsFloat64ThroughASkippedStep) {
  constexpr int64_t kCount = 100'000;
  const auto rule = std::ranges::find(DenseRules(), "adam", &RuleInfo::name) - DenseRules().begin();
  Table w = RandomTable(1, kCount);
  Table m = {1, kCount};
  Table v = {1, kCount};
  const Matrix weights = Upload(w, DType::kFp32);
  const Matrix narrow = Poisoned(1, kCount, DType::kBf16);
  float* states = Upload(std::vector<float>(2 * kCount));

  for (int t = 1; t <= 4; ++t) {
    const Table g = RandomTable(1, kCount);
    const bool skip = t == 2;
    stream().Launch(UpdateDense{.optimizer = {static_cast<int>(rule), {.lr = 0.5, .eps = 1e-3F}},
                                .count = kCount,
                                .weights = weights.At<float>(0),
                                .gradients = Upload(g, DType::kFp32).At<float>(0),
                                .states = states,
                                .narrow_copy = narrow.At<Bf16>(0),
                                .step = Upload<StepValues>({{t, 0.25}}),
                                .skip = Upload<int32_t>({skip ? 1 : 0}),
                                .dropped = Upload<uint64_t>({0})});
    for (int64_t i = 0; i < kCount && !skip; ++i) {
      m(0, i) = 0.9 * m(0, i) + 0.1 * g(0, i);
      v(0, i) = 0.999 * v(0, i) + 0.001 * g(0, i) * g(0, i);
      w(0, i) -= 0.125 * m(0, i) / (1 - std::pow(0.9, t)) /
                 (std::sqrt(v(0, i) / (1 - std::pow(0.999, t))) + 1e-3);
    }
    EXPECT_TRUE(AllClose(Download(weights), w, 1e-5)) << "step " << t;
    EXPECT_TRUE(AllClose(Download(narrow), w, ToleranceOf(DType::kBf16))) << "step " << t;
  }
}

TEST_P(UpdateDenseTest, AResultThatIsNotFiniteIsCountedAndNotStored) {
  const auto rule =
      std::ranges::find(DenseRules(), "adagrad", &RuleInfo::name) - DenseRules().begin();
  const UpdateDense op = {.optimizer = {static_cast<int>(rule), {.lr = 0.5}},
                          .count = 4,
                          .weights = Upload<float>({1, 1, 1, 1}),
                          .gradients = Upload<float>({2, NAN, 1e30F, -2}),
                          .states = Upload<float>({0, 0, 0, 0}),
                          .step = Upload<StepValues>({{1, 1}}),
                          .skip = Upload<int32_t>({0}),
                          .dropped = Upload<uint64_t>({5})};
  stream().Launch(op);
  EXPECT_THAT(Download(op.weights, 4), testing::ElementsAre(0.5, 1, 1, 1.5));
  EXPECT_THAT(Download(op.states, 4), testing::ElementsAre(4, 0, 0, 4));
  EXPECT_THAT(Download(op.dropped, 1), testing::ElementsAre(7));
}

TEST(ScheduleTest, WarmsUpHoldsThenDecaysToItsFloor) {
  const Schedule schedule = {
      .warmup_steps = 4, .decay_start = 10, .decay_steps = 8, .power = 2, .end_factor = 0.1};
  std::vector<double> factors;
  for (const int step : {1, 3, 4, 10, 12, 14, 17, 100}) factors.push_back(schedule.Factor(step));
  EXPECT_THAT(factors, testing::ElementsAre(0.25, 0.75, 1, 1, 0.5625, 0.25, 0.1, 0.1));
  EXPECT_EQ(Schedule{}.Factor(1), 1);
}

}  // namespace
}  // namespace shoal

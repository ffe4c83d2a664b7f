// How a winner is picked. Kernels here only say what they cost, so no test depends on a real time.
#include "kernels/tuning/contest.h"

#include <cmath>
#include <map>

#include "kernels/tuning/step_check.h"
#include "kernels/tuning/tuner.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

struct FakeKernel {
  double ms = 1;
  float error = 0;       // In a result whose largest value is 10.
  float drift = 0;       // More error with every run.
  double later_ms = ms;  // After its first `lucky_runs`.
  int lucky_runs = 0;
};

class FakeOp : public Tunable {
 public:
  explicit FakeOp(std::vector<FakeKernel> kernels) : kernels_(std::move(kernels)) {}

  std::vector<Candidate> Candidates(Stream& /*stream*/) const override {
    std::vector<Candidate> candidates(kernels_.size());
    for (int i = 0; i < std::ssize(kernels_); ++i) {
      candidates[i] = {Cat("kernel", i), KernelSetting::Of(i)};
    }
    return candidates;
  }
  absl::StatusOr<int> Prepare(Arena& scratch, Stream& /*stream*/, Rotation rotation) override {
    result_ = scratch.NewMatrix(DType::kFp32, 1, 8);
    SHOAL_RETURN_IF_ERROR(scratch.status());
    return rotation.CopiesOf(1000);
  }
  void Run(Stream& /*stream*/, const KernelSetting& setting, int copy) const override {
    const FakeKernel& kernel = kernels_[setting.As<int>()];
    now += runs[setting.As<int>()]++ < kernel.lucky_runs ? kernel.ms : kernel.later_ms;
    copies.push_back(copy);
  }
  Matrix Result(Stream& /*stream*/, const KernelSetting& setting) const override {
    const FakeKernel& kernel = kernels_[setting.As<int>()];
    *result_.At<float>(0, 1) = -10;
    *result_.At<float>(0, 7) = 1 + kernel.error + kernel.drift * static_cast<float>(++results_);
    return result_;
  }
  double tolerance() const override { return own_tolerance; }

  double own_tolerance = 0.01;
  mutable double now = 0;
  mutable std::map<int, int> runs;
  mutable std::vector<int> copies;

 private:
  std::vector<FakeKernel> kernels_;
  Matrix result_;
  mutable int results_ = 0;
};

class ContestTest : public testing::Test {
 protected:
  absl::StatusOr<ContestResult> Try(FakeOp& op) {
    return HoldContest(op, settings_, *device_, *stream_, [&] { return op.now; });
  }
  int WinnerOf(std::vector<FakeKernel> kernels) {
    FakeOp op(std::move(kernels));
    return Must(Try(op)).winner;
  }
  int RunsOf(double ms) {
    FakeOp op({FakeKernel{.ms = ms}});
    Must(Try(op));
    return op.runs[0];
  }

  TuningSettings settings_ = {.rotating_bytes = 0};
  std::unique_ptr<Device> device_ = OpenCpuDevice(0);
  std::unique_ptr<Stream> stream_ = Must(device_->NewStream(Priority::kLow));
};

TEST_F(ContestTest, AFastButWrongCandidateIsRejected) {
  FakeOp op({{.ms = 1},
             {.ms = 0.125, .error = 0.2},
             {.ms = 0.125, .error = std::nanf("")},
             {.ms = 0.125, .drift = 1e-5},
             {.ms = 0.5, .error = 0.05},
             {.ms = 0.75}});
  const ContestResult result = Must(Try(op));
  EXPECT_EQ(result.winner, 4);
  EXPECT_EQ(result.contestants[0].ms, 1);
  EXPECT_EQ(result.contestants[4].ms, 0.5);
  EXPECT_THAT(result.contestants[1].fault, HasSubstr("by 0.02 of the largest value"));
  EXPECT_THAT(result.contestants[2].fault, HasSubstr("nan"));
  EXPECT_THAT(result.contestants[3].fault, HasSubstr("two runs gave different bits"));
  EXPECT_EQ(result.contestants[1].ms, std::nullopt);
}

TEST_F(ContestTest, TheToleranceCanBeSetButNeverLoosensAnExactOperation) {
  const std::vector<FakeKernel> kernels = {
      {}, {.ms = 0.25, .error = 0.5}, {.ms = 0.5, .error = 1e-6}};
  settings_.tolerance = 0;
  EXPECT_EQ(WinnerOf(kernels), 0);
  settings_.tolerance = 0.1;
  EXPECT_EQ(WinnerOf(kernels), 1);
  FakeOp exact(kernels);
  exact.own_tolerance = 0;
  EXPECT_EQ(Must(Try(exact)).winner, 0);
}

TEST_F(ContestTest, AWinnerMustSaveTheMarginTwice) {
  EXPECT_EQ(WinnerOf({{}, {.ms = 0.98}}), 0);
  EXPECT_EQ(WinnerOf({{}, {.ms = 0.96}}), 1);
  const int first_meeting = RunsOf(0.5);
  EXPECT_EQ(WinnerOf({{}, {.ms = 0.5, .later_ms = 1, .lucky_runs = first_meeting}}), 0);
  settings_.margin = 0.01;
  EXPECT_EQ(WinnerOf({{}, {.ms = 0.98}}), 1);
}

TEST_F(ContestTest, EachPhaseEndsAtWhicheverLimitComesFirst) {
  settings_.warmup = {.ms = 4, .iterations = 6};
  settings_.timed = {.ms = 30, .iterations = 100};
  EXPECT_EQ(RunsOf(0.125), 6 + 100);
  EXPECT_EQ(RunsOf(1), 4 + 30);
  EXPECT_EQ(RunsOf(500), 1 + 1);
  settings_.warmup.iterations = 0;
  settings_.timed.iterations = 7;
  EXPECT_EQ(RunsOf(0.125), 7);
}

TEST_F(ContestTest, RunsRotateThroughEnoughCopiesToFillTheBuffer) {
  settings_ = {.warmup = {}, .timed = {.ms = 30, .iterations = 25}, .rotating_bytes = 2500};
  FakeOp op({FakeKernel{}});
  Must(Try(op));
  op.copies.resize(5);
  EXPECT_THAT(op.copies, ElementsAre(0, 1, 2, 0, 1));

  // Then every run follows a flush, which also clears the data caches.
  settings_.flush_icache = true;
  op.copies.clear();
  EXPECT_EQ(Must(Try(op)).contestants[0].ms, 1);
  EXPECT_EQ(op.copies, std::vector(25, 0));
}

TEST_F(ContestTest, ScratchThatDoesNotFitIsAShortage) {
  device_->set_limits({.device = 4096});
  settings_.rotating_bytes = 1 << 20;
  FakeOp op({FakeKernel{}});
  EXPECT_TRUE(absl::IsResourceExhausted(Try(op).status()));
}

TEST_F(ContestTest, AnEntryThatNamesNoKernelGetsOneWarningAndTheDefault) {
  std::vector<std::string> warnings;
  Tuner tuner([&](const std::string& warning) { warnings.push_back(warning); });
  const auto choose = [&](const char* params) {
    const auto setting = tuner.Choose(*stream_, {"Fake", params}, [] {
      return std::make_unique<FakeOp>(std::vector<FakeKernel>(3));
    });
    return setting ? setting->As<int>() : -1;
  };
  tuner.table().Merge(
      {{{"Fake", "a"}, "kernel2"}, {{"Fake", "b"}, "kernel3"}, {{"Fake", "c"}, "default"}});
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT((std::vector{choose("a"), choose("b"), choose("c"), choose("d")}),
                ElementsAre(2, -1, -1, -1));
  }
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("'kernel3' is no known kernel for Fake b")));
  EXPECT_EQ(tuner.UsedEntries().size(), 2);

  tuner.table().Delete({"Fake", "a"});
  EXPECT_EQ(choose("a"), -1);
  tuner.table().Add({{"Fake", "a"}, "kernel1"});
  EXPECT_EQ(choose("a"), 1);
}

TEST(StepCheckTest, WinnersThatSlowTheStepStayOut) {
  const std::vector<TuningEntry> winners = {{{"Fake", "a"}, "x"}, {{"Fake", "b"}, "y"}};
  for (const double each : {-0.25, 0.25}) {
    ResultsTable table;
    int calls = 0;
    const StepCheck check = Must(CheckInStep(table, winners, [&] {
      const double disturbance = ++calls % 7 == 3 ? 50 : 0;
      return 2 + each * static_cast<double>(table.Entries().size()) + disturbance;
    }));
    EXPECT_EQ(check.without_ms, 2);
    EXPECT_EQ(check.with_ms, 2 + 2 * each);
    EXPECT_EQ(table.Entries().size(), each < 0 ? 2 : 0);
  }
}

}  // namespace
}  // namespace shoal

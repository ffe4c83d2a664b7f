// A wrong call of EmbeddingTables is refused, and leaves the tables as they were.
#include <cmath>
#include <cstddef>
#include <limits>

#include "tests/sharding/tables_fixture.h"

namespace shoal {
namespace {

using Ids = EmbeddingTables::Ids;
using Options = EmbeddingTables::Options;

constexpr DType kFp32 = DType::kFp32;
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();

// A copy of `value` with one field changed.
template <typename T, typename Field>
T With(T value, Field T::*field, std::type_identity_t<Field> setting) {
  value.*field = setting;
  return value;
}

class TableMisuseTest : public TablesFixture {
 protected:
  void SetUp() override {
    TablesFixture::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    id_weights_ = true;
    AddTable(10, 8, TestOptimizer("rowwise_adagrad"));
    AddTable(10, 4, TestOptimizer("adam")).trainable = false;
    Build(2);
    ids_ = UploadIds(bags_);
    vectors_ = static_cast<std::byte*>(PoisonedVectors(bags_, kFp32));
    gradient_ = static_cast<std::byte*>(UploadVectors(RandomTable(3, 12), kFp32));
    weight_gradient_ = Upload(std::vector<float>(ids_.count));
  }

  // Whatever was refused, the tables still agree with the reference.
  void TearDown() override {
    if (tables_ != nullptr) CheckStep(bags_);
  }

  static absl::Status Create(const Options& options) {
    return EmbeddingTables::Create(options).status();
  }
  template <typename Field>
  absl::Status CreateWith(Field TableSpec::*field, std::type_identity_t<Field> setting) {
    Options options = options_;
    options.tables[0].*field = setting;
    return Create(options);
  }
  absl::Status CreateWith(std::string_view rule, float Hyperparameters::*field, float setting) {
    Optimizer optimizer = TestOptimizer(rule);
    optimizer.hyper.*field = setting;
    return CreateWith(&TableSpec::optimizer, optimizer);
  }

  const TestBags bags_ = {{{{1}, {2}}, {{3}}}, {{}, {{4}}}};
  Ids ids_;
  std::byte* vectors_ = nullptr;
  std::byte* gradient_ = nullptr;
  float* weight_gradient_ = nullptr;
};
SHOAL_ON_EACH_DEVICE(TableMisuseTest);

TEST_P(TableMisuseTest, ABadTableIsNamed) {
  const auto names_it = IsBadInput("t0");
  for (const int64_t rows : {int64_t{0}, int64_t{-1}, kMaxRows + 1}) {
    EXPECT_THAT(CreateWith(&TableSpec::rows, rows), names_it) << rows;
  }
  for (const int dim : {0, -8, kMaxDim + 1}) {
    EXPECT_THAT(CreateWith(&TableSpec::dim, dim), names_it) << dim;
  }
  for (const int blocks : {0, -2, 3, 16}) {
    EXPECT_THAT(CreateWith(&TableSpec::column_blocks, blocks), names_it) << blocks;
  }
  for (const float range : {-1.0F, kNan, std::numeric_limits<float>::infinity()}) {
    EXPECT_THAT(CreateWith(&TableSpec::init_range, range), names_it) << range;
  }
  for (const int rule : {-1, static_cast<int>(SparseRules().size())}) {
    EXPECT_THAT(CreateWith(&TableSpec::optimizer, {.rule = rule}), names_it) << rule;
  }
  for (const DType dtype : {DType::kFp8, DType::kByte}) {
    EXPECT_THAT(CreateWith(&TableSpec::dtype, dtype), names_it) << static_cast<int>(dtype);
  }
  EXPECT_THAT(CreateWith(&TableSpec::name, "t1"), IsBadInput("t1"));

  Options beyond_fp16 = options_;
  beyond_fp16.tables[0].dtype = DType::kFp16;
  beyond_fp16.tables[0].init_range = 1e5;
  EXPECT_THAT(Create(beyond_fp16), names_it);
}

TEST_P(TableMisuseTest, ABadSettingOfARuleIsNamed) {
  using H = Hyperparameters;
  EXPECT_THAT(CreateWith("rowwise_adagrad", &H::weight_decay, 0.1F), IsBadInput("decay_mode"));
  EXPECT_THAT(CreateWith("approx_rowwise_adagrad", &H::weight_decay, 1), IsBadInput("decay_mode"));
  for (const float bad : {-1.0F, kNan}) {
    EXPECT_THAT(CreateWith("sgd", &H::lr, bad), IsBadInput("lr"));
    EXPECT_THAT(CreateWith("sgd", &H::max_gradient, bad), IsBadInput("max_gradient"));
    EXPECT_THAT(CreateWith("adagrad", &H::eps, bad), IsBadInput("eps"));
    EXPECT_THAT(CreateWith("adam", &H::weight_decay, bad), IsBadInput("weight_decay"));
    EXPECT_THAT(CreateWith("lars_sgd", &H::eta, bad), IsBadInput("eta"));
    EXPECT_THAT(CreateWith("lars_sgd", &H::momentum, bad), IsBadInput("momentum"));
    EXPECT_THAT(CreateWith("ftrl", &H::l1, bad), IsBadInput("l1"));
    EXPECT_THAT(CreateWith("ftrl", &H::l2, bad), IsBadInput("l2"));
  }
  EXPECT_THAT(CreateWith("adam", &H::beta1, 1), IsBadInput("beta1"));
  EXPECT_THAT(CreateWith("lamb", &H::beta2, 1), IsBadInput("beta2"));
}

TEST_P(TableMisuseTest, BadOptionsAreRefused) {
  EXPECT_THAT(Create({}), IsBadInput());
  for (const int64_t samples : {int64_t{0}, int64_t{-1}, kHuge}) {
    EXPECT_THAT(Create(With(options_, &Options::max_samples, samples)), IsBadInput()) << samples;
  }
  for (const int table : {-1, 2}) {
    EXPECT_THAT(Create(With(options_, &Options::features, {{0}, {table}})), IsBadInput()) << table;
  }
  EXPECT_THAT(Create(With(options_, &Options::pooled, false)), IsBadInput("dim"));
  // There is no falling back to another device.
  for (const int gpu : {-1, 1000}) EXPECT_FALSE(Create(With(options_, &Options::gpu, gpu)).ok());
}

TEST_P(TableMisuseTest, ForwardChecksItsArguments) {
  const auto forward = [&](const Ids& ids) { return tables_->Forward(ids, vectors_, kFp32); };
  EXPECT_THAT(forward(With(ids_, &Ids::samples, 3)), IsBadInput());
  EXPECT_THAT(forward(With(ids_, &Ids::samples, 0)), IsBadInput());
  EXPECT_THAT(forward(With(ids_, &Ids::count, -1)), IsBadInput());
  EXPECT_THAT(forward(With(ids_, &Ids::count, kHuge)), IsBadInput());
  EXPECT_THAT(forward(With(ids_, &Ids::lengths, nullptr)), IsBadInput());
  EXPECT_THAT(forward(With(ids_, &Ids::ids, nullptr)), IsBadInput());
  EXPECT_THAT(tables_->Forward(ids_, nullptr, kFp32), IsBadInput());
  EXPECT_THAT(tables_->Forward(ids_, vectors_ + 4, kFp32), IsBadInput());
  EXPECT_THAT(tables_->Forward(ids_, vectors_, DType::kFp16), IsBadInput());
  EXPECT_THAT(tables_->Forward(ids_, vectors_, DType::kInt8), IsBadInput());
  Must(tables_->Synchronize());
  EXPECT_THAT(DownloadVectors(vectors_, bags_, kFp32).values, testing::Each(testing::IsNan()));
}

TEST_P(TableMisuseTest, TheGradientCallsCheckTheirArguments) {
  Must(tables_->Forward(ids_, vectors_, kFp32));
  for (const auto& [gradient, type] : {std::pair<void*, DType>{nullptr, kFp32},
                                       {gradient_ + 4, kFp32},
                                       {gradient_, DType::kFp16},
                                       {gradient_, DType::kInt8}}) {
    EXPECT_THAT(tables_->WeightGradient(gradient, type, weight_gradient_), IsBadInput());
    EXPECT_THAT(tables_->Backward(gradient, type), IsBadInput());
  }
  EXPECT_THAT(tables_->WeightGradient(gradient_, kFp32, nullptr), IsBadInput());
  EXPECT_THAT(tables_->Backward(gradient_, kFp32, kNan), IsBadInput());
  EXPECT_THAT(tables_->Backward(gradient_, kFp32, -1), IsBadInput());
  EXPECT_EQ(tables_->steps(), 0);
  for (const int64_t steps : {int64_t{-1}, INT64_MAX}) {
    tables_->set_steps(steps);
    EXPECT_THAT(tables_->Backward(gradient_, kFp32), IsBadInput());
  }
  tables_->set_steps(0);
}

TEST_P(TableMisuseTest, EachBackwardNeedsAForwardOfItsOwn) {
  EXPECT_THAT(tables_->Backward(gradient_, kFp32), IsBadInput("Forward"));
  EXPECT_THAT(tables_->WeightGradient(gradient_, kFp32, weight_gradient_), IsBadInput("Forward"));

  Must(tables_->Forward(ids_, vectors_, kFp32));
  Must(tables_->Forward(ids_, vectors_, kFp32, /*for_backward=*/false));
  EXPECT_THAT(tables_->Backward(gradient_, kFp32), IsBadInput());

  CheckStep(bags_);
  EXPECT_THAT(tables_->Backward(gradient_, kFp32), IsBadInput());
  // The rows have moved, so the result would be wrong.
  EXPECT_THAT(tables_->WeightGradient(gradient_, kFp32, weight_gradient_), IsBadInput());
  EXPECT_EQ(tables_->steps(), 1);
}

TEST_P(TableMisuseTest, ReadAndWriteStayInsideWhatATableHas) {
  const auto expect_refused = [&](int table, Part part, int64_t first_row) {
    SCOPED_TRACE(Cat("table ", table, ", part ", static_cast<int>(part), ", row ", first_row));
    EXPECT_THAT(tables_->Read(table, part, first_row, 2).status(), IsBadInput());
    EXPECT_THAT(tables_->Write(table, part, first_row, std::vector(16, 1.0F)), IsBadInput());
  };
  for (const int table : {-1, 2}) expect_refused(table, Part::kWeights, 0);
  for (const int64_t row : {int64_t{-1}, int64_t{9}, kHuge}) expect_refused(0, Part::kWeights, row);
  expect_refused(0, Part::kElementState0, 0);
  expect_refused(0, Part::kElementState1, 0);
  expect_refused(0, Part::kRowState, 9);
  expect_refused(1, Part::kElementState0, 0);  // Frozen, so it has no state.
  EXPECT_THAT(tables_->Read(0, Part::kWeights, 1, -1).status(), IsBadInput());
  EXPECT_THAT(tables_->Read(0, Part::kWeights, 1, kHuge).status(), IsBadInput());
  EXPECT_THAT(tables_->Write(0, Part::kWeights, 0, std::vector(9, 1.0F)), IsBadInput());
  EXPECT_THAT(Must(tables_->Read(0, Part::kWeights, 10, 0)), testing::IsEmpty());
  for (const int table : {-1, 0, 1, 2}) {
    EXPECT_THAT(tables_->GradientOf(table).status(), IsBadInput()) << table;
  }
}

}  // namespace
}  // namespace shoal

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/dense/dense_model.h"
#include "engine/dense/matching/candidate_keys.h"
#include "engine/planning/dense_cost.h"
#include "kernels/retrieval/matches.h"
#include "sharding/collectives/collectives.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

constexpr int kMatchDim = 5;

Config MatchingConfig(const std::string& keys, int64_t batch) {
  return Must(ParseConfig(Cat(keys, R"(
table_defaults: {rows: 10, dim: 5}
optimizer: {sparse: {name: sgd, lr: 1}, dense: {name: sgd, lr: 1}}
train: {batch: )",
                              batch, "}"),
                          "test.yaml", {}));
}

// Features 0 and 1 are the queries and the candidates themselves.
constexpr char kTwoFeatures[] = R"(
data: {format: synthetic}
tables: {user: {}, item: {}}
model: {blocks: {who: {op: dropout, in: user, rate: 0}}}
tasks:
  find: {loss: retrieval, query: who, candidate: item, temperature: 0.5, weight: 2})";

// Two tasks share the query, which for one of them is also the items.
constexpr char kTwoSequences[] = R"(
data: {format: synthetic}
tables:
  a: {features: [{column: seen, pooling: none, max_length: 4}]}
  b: {features: [{column: kinds, pooling: none, max_length: 4}]}
model: {blocks: {x: {op: dropout, in: seen, rate: 0}}}
tasks:
  item: {loss: next_item, in: seen, items: seen, negatives: 3, temperature: 0.5}
  kind: {loss: next_item, in: x, items: kinds, negatives: 3, temperature: 0.5, weight: 3})";

double CosineOfRows(const Table& a, int64_t i, const Table& b, int64_t j) {
  double dot = 0;
  double squares[2] = {};
  for (int64_t col = 0; col < a.cols; ++col) {
    dot += a(i, col) * b(j, col);
    squares[0] += a(i, col) * a(i, col);
    squares[1] += b(j, col) * b(j, col);
  }
  return dot / std::sqrt(squares[0] * squares[1]);
}

Table NumericGradient(Table& at, absl::FunctionRef<double()> loss) {
  constexpr double kStep = 1e-6;
  Table gradient = {at.rows, at.cols};
  for (size_t i = 0; i < at.values.size(); ++i) {
    const double value = at.values[i];
    at.values[i] = value + kStep;
    const double above = loss();
    at.values[i] = value - kStep;
    gradient.values[i] = (above - loss()) / (2 * kStep);
    at.values[i] = value;
  }
  return gradient;
}

Table SomeRows(const Table& table, int64_t first, int64_t count) {
  const auto start = table.values.begin() + first * table.cols;
  return {count, table.cols, {start, start + count * table.cols}};
}

class MatchingTest : public DeviceTest {
 protected:
  using Models = std::vector<std::unique_ptr<DenseModel>>;

  void Put(const Table& table, const Matrix& to) {
    if (table.rows == 0) return;
    stream().Launch(Convert{Upload(table, DType::kFp32), to.Block(0, 0, table.rows, table.cols)});
  }
  static Matrix Pooled(const DenseModel& model, const Matrix& all, int feature) {
    return all.Columns(model.feature_columns()[feature], kMatchDim);
  }
  float LossOf(const DenseModel& model) {
    float* loss = Upload<float>({-1});
    model.heads().SumLoss(stream(), loss);
    return Download(loss, 1)[0];
  }

  void Exchange(const Models& ranks, std::vector<AllToAll> (TaskHeads::*list)() const) {
    for (size_t from = 0; from < ranks.size(); ++from) {
      for (size_t to = 0; to < ranks.size(); ++to) {
        const std::vector<AllToAll> sends = (ranks[from]->heads().*list)();
        const std::vector<AllToAll> receives = (ranks[to]->heads().*list)();
        for (size_t i = 0; i < sends.size(); ++i) {
          const int64_t bytes = sends[i].send.bytes[to];
          ASSERT_EQ(bytes % kMessageAlignment, 0);
          ASSERT_THAT(receives[i].receive.bytes, testing::Each(bytes));
          stream().CopyBytes(static_cast<std::byte*>(receives[i].receive.data) + from * bytes,
                             static_cast<std::byte*>(sends[i].send.data) + to * bytes, bytes);
        }
      }
    }
  }

  // Runs a model of kTwoSequences forward and backward, and returns its loss.
  float TrainOnTokens(DenseModel& model, const std::vector<int32_t>& offsets,
                      const std::vector<uint64_t>& ids, const std::vector<float>& weights,
                      float scale) {
    const SequenceBatch batch = {Upload(offsets), offsets.back(), false, Upload(ids)};
    model.SetSequences(std::vector{batch, batch}, std::ssize(weights), /*training=*/true);
    const float* scales = Upload<float>({scale, scale});
    model.ForwardTop(stream(), {scales, Upload(weights), scales, scales});
    model.BackwardTop(stream(), model.BackwardEarly(stream()));
    return LossOf(model);
  }
};
SHOAL_ON_EACH_DEVICE(MatchingTest);

TEST_P(MatchingTest, RetrievalIsTheSameOnUnevenAndEmptySlices) {
  // Rows 2 and 6 are padding. Row 4 weighs nothing, but is still a candidate.
  const std::vector<uint64_t> keys = {7, 9, kNoInputs, 7, 4, 7, kNoInputs};
  const std::vector<float> weights = {1, 0.5, 0, 2, 0, 1, 0};
  constexpr int kBatch = 7;
  Table queries = RandomTable(kBatch, kMatchDim);
  Table items = RandomTable(10, kMatchDim);  // By key.
  const auto loss = [&] {
    double sum = 0;
    for (int row = 0; row < kBatch; ++row) {
      const auto logit = [&](uint64_t key) {
        return CosineOfRows(queries, row, items, static_cast<int64_t>(key)) / 0.5;
      };
      const double all = std::exp(logit(4)) + std::exp(logit(7)) + std::exp(logit(9));
      sum += 2 * weights[row] * (std::log(all) - logit(keys[row])) / 5;
    }
    return sum;
  };
  const Config config = MatchingConfig(kTwoFeatures, kBatch);
  for (const int count : {1, 3, 8}) {
    SCOPED_TRACE(count);
    Models ranks;
    std::vector<Targets> targets;
    for (int rank = 0; rank < count; ++rank) {
      const int64_t first = SliceBegin(kBatch, rank, count);
      const int64_t samples = SliceSize(kBatch, rank, count);
      DenseModel& model = *ranks.emplace_back(
          Must(DenseModel::Create(device(), stream(), config, DType::kFp32, samples)));
      ASSERT_TRUE(model.ShareCandidates(rank, count).ok());
      const Matrix& pooled = model.pooled().values;
      Put(SomeRows(queries, first, samples), Pooled(model, pooled, 0));
      for (int64_t row = 0; row < samples; ++row) {
        Put(SomeRows(items, static_cast<int64_t>(keys[first + row]), 1),
            Pooled(model, pooled, 1).Block(row, 0, 1, kMatchDim));
      }
      const float* scale = Upload<float>({1.0F / 5});
      targets.push_back({scale, Upload(weights) + first, scale, nullptr, Upload(keys) + first});
      model.ForwardTop(stream(), targets.back());
    }
    if (count > 1) {
      Exchange(ranks, &TaskHeads::CandidateGathers);
      for (int i = 0; i < count; ++i) ranks[i]->heads().ScoreCandidates(stream(), targets[i]);
      Exchange(ranks, &TaskHeads::GradientReturns);
    }
    double total = 0;
    Table grad_queries = {kBatch, kMatchDim};
    Table grad_items = {items.rows, kMatchDim};
    int64_t row = 0;
    for (const auto& model : ranks) {
      total += LossOf(*model);
      model->BackwardTop(stream(), model->BackwardEarly(stream()));
      if (model->pooled().values.rows == 0) continue;
      const Table of_queries = Download(Pooled(*model, model->pooled().gradient, 0));
      const Table of_items = Download(Pooled(*model, model->pooled().gradient, 1));
      for (int64_t own = 0; own < of_items.rows; ++own, ++row) {
        for (int col = 0; col < kMatchDim; ++col) {
          grad_queries(row, col) = of_queries(own, col);
          grad_items(static_cast<int64_t>(keys[row]), col) += of_items(own, col);
        }
      }
    }
    EXPECT_NEAR(total, loss(), 1e-5);
    EXPECT_TRUE(AllClose(grad_queries, NumericGradient(queries, loss), 1e-5));
    EXPECT_TRUE(AllClose(grad_items, NumericGradient(items, loss), 1e-5));
  }
}

TEST_P(MatchingTest, NextItemSumsItsGradientsAndLeavesNoneInOtherRows) {
  const auto model = Must(
      DenseModel::Create(device(), stream(), MatchingConfig(kTwoSequences, 4), DType::kFp32, 4));
  std::vector<Table> tokens = {RandomTable(20, kMatchDim), RandomTable(20, kMatchDim)};
  std::vector<Table> negatives = {RandomTable(3, kMatchDim), RandomTable(3, kMatchDim)};
  const std::vector<uint64_t> negative_ids = {2, 8, 8};
  for (int i = 0; i < 2; ++i) {
    Put(tokens[i], model->tokens()[i].values);
    Put(negatives[i], model->negatives()[i].vectors.values);
    stream().Copy(model->negatives()[i].ids, Upload(negative_ids), 3);
  }
  // A full batch leaves a gradient in nearly every row.
  TrainOnTokens(*model, {0, 5, 10, 15, 20}, std::vector<uint64_t>(20), {1, 1, 1, 1}, 1);

  const std::vector<int32_t> offsets = {0, 4, 4, 5, 10};
  const std::vector<uint64_t> ids = {1, 2, 3, 8, 2, 5, 6, 2, 7, 1};
  const std::vector<float> weights = {0.5, 1, 1, 2};
  const auto loss = [&] {
    double sum = 0;
    for (int task = 0; task < 2; ++task) {
      for (int sample = 0; sample < 4; ++sample) {
        for (int row = offsets[sample]; row + 1 < offsets[sample + 1]; ++row) {
          const double own = CosineOfRows(tokens[0], row, tokens[task], row + 1) / 0.5;
          double all = std::exp(own);
          for (int i = 0; i < 3; ++i) {
            if (negative_ids[i] == ids[row + 1]) continue;
            all += std::exp(CosineOfRows(tokens[0], row, negatives[task], i) / 0.5);
          }
          sum += (task == 0 ? 1 : 3) * weights[sample] * (std::log(all) - own) / 7;
        }
      }
    }
    return sum;
  };
  EXPECT_NEAR(TrainOnTokens(*model, offsets, ids, weights, 1.0F / 7), loss(), 1e-5);
  for (int i = 0; i < 2; ++i) {
    const Table gradient = Download(model->tokens()[i].gradient.Block(0, 0, 16, kMatchDim));
    EXPECT_TRUE(AllClose(gradient, SomeRows(NumericGradient(tokens[i], loss), 0, 16), 1e-5));
    EXPECT_THAT(SomeRows(gradient, 10, 6).values, testing::Each(0));
    EXPECT_TRUE(AllClose(Download(model->negatives()[i].vectors.gradient.Columns(0, kMatchDim)),
                         NumericGradient(negatives[i], loss), 1e-5));
  }

  EXPECT_EQ(TrainOnTokens(*model, {0, 1, 1, 2, 2}, ids, weights, 0), 0);
  EXPECT_THAT(Download(FirstRows(model->tokens()[0].gradient, 8)).values, testing::Each(0));
  EXPECT_THAT(Download(model->negatives()[0].vectors.gradient).values, testing::Each(0));

  // Row 4 is a history of one token, which is neither a query that counts nor a target.
  tokens[0](4, 3) = INFINITY;
  Put(tokens[0], model->tokens()[0].values);
  EXPECT_TRUE(std::isnan(TrainOnTokens(*model, offsets, ids, weights, 1.0F / 7)));
}

TEST_P(MatchingTest, AFrozenModelPredictsEachHistorysLastPair) {
  const Config config = MatchingConfig(kTwoSequences, 4);
  const auto model = Must(DenseModel::CreateFrozen(device(), stream(), config, DType::kBf16, 6));
  const std::vector<Table> tokens = {RandomTable(6, kMatchDim), RandomTable(6, kMatchDim)};
  for (int i = 0; i < 2; ++i) Put(tokens[i], model->tokens()[i].values);
  // `last` has each sample's last token, or 0 if it has no pair.
  const auto expect = [&](const SequenceBatch& batch, const std::vector<int>& last) {
    model->SetSequences(std::vector{batch, batch}, std::ssize(last), /*training=*/false);
    model->ForwardTop(stream(), {}, std::ssize(last));
    const Table cosines = Download(model->outputs());
    const Table vectors = Download(model->heads().vectors());
    for (int task = 0; task < 2; ++task) {
      const MatchColumns columns = MatchColumnsOf(config, task);
      for (int sample = 0; sample < std::ssize(last); ++sample) {
        const int row = last[sample];
        EXPECT_NEAR(cosines(sample, task),
                    row > 0 ? CosineOfRows(tokens[0], row - 1, tokens[task], row) : 0, 1e-6);
        for (int col = 0; col < kMatchDim; ++col) {
          EXPECT_EQ(vectors(sample, columns.query + col), row > 0 ? tokens[0](row - 1, col) : 0);
          EXPECT_EQ(vectors(sample, columns.candidate + col), row > 0 ? tokens[task](row, col) : 0);
        }
      }
    }
  };
  expect({Upload<int32_t>({0, 0, 3, 4, 6}), 6}, {0, 2, 0, 5});
  expect({Upload<int32_t>({0, 5}), 5, /*shared=*/true}, {4, 4, 4});
}

TEST_P(MatchingTest, CandidatesHaveOneKeyIfAllTheirInputsAreEqual) {
  const Config config = MatchingConfig(R"(
data: {train: unread.csv, numeric: [x]}
tables: {user: {}, tags: {features: [{column: tags, weights: inline}]}, more: {}}
model: {blocks: {what: {op: linear, in: [tags, more, numeric], width: 5}}}
tasks: {find: {loss: retrieval, query: user, candidate: what}})",
                                       9);
  // Rows 0 and 1 are equal but for the user, and so are 6 and 7. Row 8 is padding. Against row 0,
  // row 2 has another order, 3 another weight, 4 an id in the next feature, and 5 another number.
  Batch batch = {.samples = 9, .real_samples = 8, .ids_per_feature = {2, 11, 1}};
  const auto fill = [&]<typename T>(Buffer<T>& buffer, const std::vector<T>& values) {
    ASSERT_TRUE(buffer.Allocate(device(), std::ssize(values), Memory::kStaging).ok());
    std::ranges::copy(values, buffer.data());
  };
  fill(batch.lengths, {1, 1, 0, 0, 0, 0, 0, 0, 0,  //
                       2, 2, 2, 2, 1, 2, 0, 0, 0,  //
                       0, 0, 0, 0, 1, 0, 0, 0, 0});
  fill(batch.ids, {3, 4, 1, 2, 1, 2, 2, 1, 1, 2, 1, 1, 2, 2});
  fill(batch.id_weights, {1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 1, 1, 1, 1});
  fill(batch.numeric, {0, -0.0F, 0, 0, 0, 1, NAN, -NAN, 0});
  const InputKeys hash = CandidateKeys(config, 0);
  const std::vector<uint64_t> keys = hash.Of(batch);
  EXPECT_EQ(keys[0], keys[1]);
  EXPECT_EQ(keys[6], keys[7]);
  EXPECT_EQ(keys[8], kNoInputs);
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), 7);

  uint64_t* on_device = Upload(std::vector<uint64_t>(9, 5));
  hash.Write(stream(), batch, Upload(std::vector<int32_t>(10)), on_device);
  EXPECT_EQ(Download(on_device, 9), keys);
}

TEST_P(MatchingTest, TheCopiesOfEachKeyAreCountedInALargeBatch) {
  constexpr int64_t kCandidates = 100'000;
  constexpr int64_t kSlots = 1 << 18;
  std::vector<uint64_t> keys(kCandidates);
  std::map<uint64_t, int> copies;
  for (uint64_t& key : keys) {  // Keys that differ only in their high halves.
    key = static_cast<uint64_t>(RandomBetween(0, RandomBetween(0, 1) == 0 ? 3 : 1 << 20)) << 32;
    ++copies[key];
  }
  CountCandidates op = {.keys = Upload(keys),
                        .candidates = kCandidates,
                        .slots = Upload(std::vector<CountCandidates::Slot>(kSlots, {1, 1})),
                        .slot_count = kSlots,
                        .biases = Upload(std::vector<float>(kCandidates))};
  for (const auto stage :
       {CountCandidates::kClear, CountCandidates::kCount, CountCandidates::kWriteBiases}) {
    op.stage = stage;
    stream().Launch(op);
  }
  const std::vector<float> biases = Download(op.biases, kCandidates);
  for (int64_t i = 0; i < kCandidates; ++i) {
    ASSERT_EQ(std::round(std::exp(-biases[i])), keys[i] == kNoInputs ? INFINITY : copies[keys[i]]);
  }
}

TEST(MatchingCostTest, ThePlannerPricesTheSoftmaxOverTheGlobalBatch) {
  const auto flops = [](const Config& config, int64_t samples) {
    double sum = 0;
    for (const KernelWork& work : PriceDenseLayers(config, kH200, DType::kBf16, samples).top) {
      if (work.name == "CandidateSoftmax") sum += work.flops;
    }
    return sum;
  };
  constexpr int kPerPair = 3 * 2 * 8;  // Three products over the padded width.
  EXPECT_EQ(flops(MatchingConfig(kTwoFeatures, 1024), 1024), kPerPair * 1024 * 1024);
  EXPECT_EQ(flops(MatchingConfig(kTwoFeatures, 1024), 256), kPerPair * 256 * 1024);
  EXPECT_EQ(flops(MatchingConfig(kTwoSequences, 1024), 1024), 2 * kPerPair * 5 * 1024 * 3);
}

}  // namespace
}  // namespace shoal

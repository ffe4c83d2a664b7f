#include "kernels/retrieval/candidate_softmax.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "kernels/retrieval/work.h"
#include "tests/kernels/retrieval/cosine.h"

namespace shoal {
namespace {

enum SoftmaxSide { kQuerySide, kCandidateSide, kPositiveSide, kSoftmaxSides };
using SoftmaxTables = std::array<Table, kSoftmaxSides>;

// An empty list is left out of the operation.
struct SoftmaxCase {
  SoftmaxTables vectors;
  int32_t query_count = 0;
  int32_t candidate_count = 0;
  float temperature = 0.1F;
  std::vector<float> weights;
  std::vector<float> biases;
  std::vector<int32_t> positive_candidates;
  std::vector<uint64_t> candidate_keys;
  std::vector<uint64_t> positive_keys;
};

struct SoftmaxResults {
  double loss = 0;
  SoftmaxTables grads;
};

// The loss and its gradients in float64, beside the sums of the sizes of their terms.
struct SoftmaxReference {
  SoftmaxResults values;
  SoftmaxResults sizes;

  explicit SoftmaxReference(const SoftmaxCase& in) {
    for (int side = 0; side < kSoftmaxSides; ++side) {
      values.grads[side] = sizes.grads[side] = {in.vectors[side].rows, in.vectors[side].cols};
    }
    for (int query = 0; query < in.query_count; ++query) {
      const double weight = in.weights.empty() ? 1 : in.weights[query];
      if (weight != 0) AddQuery(in, query, weight);
    }
  }

 private:
  struct Choice {
    SoftmaxSide side;
    int64_t row;
    double logit;
  };

  // The positive comes first. The logits hold only the biases.
  static std::vector<Choice> ChoicesOf(const SoftmaxCase& in, int query) {
    const bool keyed = !in.candidate_keys.empty();
    const int own = in.positive_candidates.empty() ? -1 : in.positive_candidates[query];
    const auto bias = [&](int row) { return in.biases.empty() ? 0 : in.biases[row]; };
    std::vector<Choice> choices = {own < 0 ? Choice{kPositiveSide, query, 0}
                                           : Choice{kCandidateSide, own, keyed ? 0 : bias(own)}};
    for (int row = 0; row < in.candidate_count; ++row) {
      const bool same = keyed && in.candidate_keys[row] ==
                                     (own < 0 ? in.positive_keys[query] : in.candidate_keys[own]);
      if (row == own || same || std::isinf(bias(row))) continue;
      choices.push_back({kCandidateSide, row, bias(row)});
    }
    return choices;
  }

  void AddQuery(const SoftmaxCase& in, int query, double weight) {
    std::vector<Choice> choices = ChoicesOf(in, query);
    double total = 0;
    for (Choice& choice : choices) {
      choice.logit +=
          RowCosine(in.vectors[kQuerySide], query, in.vectors[choice.side], choice.row) /
          in.temperature;
      total += std::exp(choice.logit);
    }
    const double loss = std::log(total) - choices[0].logit;
    values.loss += weight * loss;
    sizes.loss += weight * (1 + loss);
    for (const Choice& choice : choices) {
      const double share = std::exp(choice.logit) / total - (&choice == choices.data() ? 1 : 0);
      const double grad = weight * share / in.temperature;
      AddCosineGradient(in, kQuerySide, query, choice.side, choice.row, grad);
      AddCosineGradient(in, choice.side, choice.row, kQuerySide, query, grad);
    }
  }

  // The derivative of cos(a, b) by a is (b/|b| − cos · a/|a|) / |a|.
  void AddCosineGradient(const SoftmaxCase& in, SoftmaxSide side, int64_t row, SoftmaxSide other,
                         int64_t other_row, double grad) {
    const Table& a = in.vectors[side];
    const Table& b = in.vectors[other];
    const double a_scale = InverseRowNorm(a, row);
    const double b_scale = InverseRowNorm(b, other_row);
    const double cosine = RowCosine(a, row, b, other_row);
    for (int64_t col = 0; col < a.cols; ++col) {
      const double own = a(row, col) * a_scale;
      const double theirs = b(other_row, col) * b_scale;
      values.grads[side](row, col) += grad * a_scale * (theirs - cosine * own);
      // 1 − p is itself rounded to 2^-53 here, which matters where p is all but 1.
      sizes.grads[side](row, col) +=
          (std::abs(grad) + 1e-9) * a_scale * (std::abs(theirs) + std::abs(own));
    }
  }
};

class CandidateSoftmaxTest : public DeviceTest {
 protected:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  // A rank's 21 queries among a global batch of 45, in which the candidates repeat. Their keys
  // differ only in their high bits.
  SoftmaxCase RetrievalCase(int dim) {
    SoftmaxCase in = {.vectors = {RandomTable(21, dim), RandomTable(45, dim)},
                      .query_count = 21,
                      .candidate_count = 45};
    const Table items = RandomTable(20, dim);
    for (int row = 0; row < in.candidate_count; ++row) {
      const int64_t item = RandomBetween(0, 19);
      CopyRow(items, item, in.vectors[kCandidateSide], row);
      in.candidate_keys.push_back(static_cast<uint64_t>(item) << 40);
    }
    for (const uint64_t key : in.candidate_keys) {
      in.biases.push_back(
          -std::log(static_cast<float>(std::ranges::count(in.candidate_keys, key))));
    }
    for (int query = 0; query < in.query_count; ++query) {
      in.positive_candidates.push_back(17 + query);
      in.weights.push_back(static_cast<float>(RandomBetween(1, 9)) / 45);
    }
    return in;
  }

  // Rows past the counts hold NaN, as do those of a history's last token, which has no weight.
  SoftmaxCase NextItemCase(int dim, int tokens, int negatives) {
    SoftmaxCase in = {.vectors = {RandomTable(tokens + 13, dim), RandomTable(negatives + 10, dim),
                                  RandomTable(tokens + 13, dim)},
                      .query_count = tokens,
                      .candidate_count = negatives};
    for (int row = 0; row < tokens + 13; ++row) {
      in.weights.push_back(row % 7 == 6 ? 0 : 0.25F);
      in.positive_keys.push_back(RandomBetween(0, 9));
      if (row < tokens && in.weights[row] != 0) continue;
      SetRow(in.vectors[kQuerySide], row, kNan);
      SetRow(in.vectors[kPositiveSide], row, kNan);
    }
    for (int row = 0; row < negatives + 10; ++row) {
      in.candidate_keys.push_back(RandomBetween(0, 9));
      if (row >= negatives) SetRow(in.vectors[kCandidateSide], row, kNan);
    }
    return in;
  }

  CandidateSoftmax Prepare(const SoftmaxCase& in, DType type, int64_t chunk_bytes) {
    FreeUploads();
    const auto list = [&](const auto& values) { return values.empty() ? nullptr : Upload(values); };
    const auto target = [&](SoftmaxSide side) {
      return GradientTarget{Poisoned(in.vectors[side].rows, in.vectors[side].cols, type)};
    };
    return {.queries = {Upload(in.vectors[kQuerySide], type), Upload(std::vector{in.query_count})},
            .weights = list(in.weights),
            .candidates = {Upload(in.vectors[kCandidateSide], type),
                           Upload(std::vector{in.candidate_count})},
            .biases = list(in.biases),
            .temperature = in.temperature,
            .positive_candidates = list(in.positive_candidates),
            .positives = Upload(in.vectors[kPositiveSide], type),
            .candidate_keys = list(in.candidate_keys),
            .positive_keys = list(in.positive_keys),
            .loss = Poisoned(1, 1, DType::kFp32).At<float>(0),
            .grad_queries = target(kQuerySide),
            .grad_candidates = target(kCandidateSide),
            .grad_positives = target(kPositiveSide),
            .chunk_bytes = chunk_bytes};
  }
  SoftmaxResults Results(const CandidateSoftmax& op) {
    return {Download(op.loss, 1)[0],
            {Download(op.grad_queries.values), Download(op.grad_candidates.values),
             Download(op.grad_positives.values)}};
  }
  SoftmaxResults Run(const CandidateSoftmax& op) {
    stream().Launch(op);
    return Results(op);
  }

  // A cosine is off by its product's and its norms' additions, each of which may truncate. A
  // probability takes twice its logit's error, and every sum adds a truncation for each term. In
  // bf16 the logits' gradients are rounded, and so is each result.
  static void ExpectRight(const SoftmaxCase& in, const SoftmaxReference& reference, DType type,
                          const SoftmaxResults& results) {
    const auto dim = static_cast<double>(in.vectors[kQuerySide].cols);
    const double logit = ((dim + 8) / in.temperature + 8) * 0x1p-22;
    const double terms = 2 * in.candidate_count + in.query_count + 4 * dim + 32;
    const double relative = 2 * logit + terms * 0x1p-23;
    const double unit = type == DType::kBf16 ? 0x1p-8 : 0x1p-24;
    EXPECT_NEAR(results.loss, reference.values.loss, relative * reference.sizes.loss);
    for (int side = 0; side < kSoftmaxSides; ++side) {
      const std::vector<double>& expected = reference.values.grads[side].values;
      for (size_t i = 0; i < expected.size(); ++i) {
        const double error = (relative + unit) * reference.sizes.grads[side].values[i];
        ASSERT_NEAR(results.grads[side].values[i], expected[i],
                    error + unit * (std::abs(expected[i]) + error))
            << DTypeName(type) << ", side " << side << ", element " << i;
      }
    }
  }

  // In one chunk, and in the smallest ones.
  void Check(const SoftmaxCase& in) {
    const SoftmaxReference reference(in);
    for (const DType type : kTypes) {
      for (const int64_t chunk_bytes : {0, 1}) {
        ExpectRight(in, reference, type, Run(Prepare(in, type, chunk_bytes)));
      }
    }
  }
};
SHOAL_ON_EACH_DEVICE(CandidateSoftmaxTest);

TEST_P(CandidateSoftmaxTest, MatchesFloat64ForRetrieval) {
  for (const int dim : {1, 5, 64}) {
    SoftmaxCase in = RetrievalCase(dim);
    Check(in);
    in.candidate_keys.clear();
    Check(in);
    in.biases.clear();
    in.weights.clear();
    Check(in);
  }
}

TEST_P(CandidateSoftmaxTest, EachDistinctCandidateCountsOnce) {
  const SoftmaxCase in = RetrievalCase(6);
  SoftmaxCase distinct = {
      .vectors = in.vectors, .query_count = in.query_count, .weights = in.weights};
  std::map<uint64_t, int32_t> rows;
  for (int row = 0; row < in.candidate_count; ++row) {
    if (!rows.emplace(in.candidate_keys[row], distinct.candidate_count).second) continue;
    CopyRow(in.vectors[kCandidateSide], row, distinct.vectors[kCandidateSide],
            distinct.candidate_count++);
  }
  for (const int32_t row : in.positive_candidates) {
    distinct.positive_candidates.push_back(rows[in.candidate_keys[row]]);
  }
  ASSERT_LT(distinct.candidate_count, in.candidate_count);
  SoftmaxReference reference(in);
  reference.values.loss = SoftmaxReference(distinct).values.loss;
  ExpectRight(in, reference, DType::kFp32, Run(Prepare(in, DType::kFp32, 0)));
}

TEST_P(CandidateSoftmaxTest, MatchesFloat64ForTheNextItem) {
  Check(NextItemCase(12, 41, 300));
  Check(NextItemCase(270, 9, 3));
  SoftmaxCase in = NextItemCase(8, 16, 8);
  in.candidate_keys.clear();
  in.biases.assign(18, 0.5F);
  in.biases[2] = -std::numeric_limits<float>::infinity();
  SetRow(in.vectors[kCandidateSide], 2, kNan);
  Check(in);
}

TEST_P(CandidateSoftmaxTest, TakesNoQueriesAndNoNegatives) {
  Check(NextItemCase(4, 0, 5));
  Check(NextItemCase(4, 5, 0));
  Check({.vectors = {Table{0, 4}, RandomTable(3, 4)}, .candidate_count = 3});
}

TEST_P(CandidateSoftmaxTest, ZeroVectorsAndALowTemperatureAreSafe) {
  SoftmaxCase in = NextItemCase(6, 20, 11);
  for (int side = 0; side < kSoftmaxSides; ++side) SetRow(in.vectors[side], side, 0);
  Check(in);
  in.temperature = 0.004F;
  Check(in);
}

TEST_P(CandidateSoftmaxTest, ANanThatCountsReachesTheLoss) {
  for (int side = 0; side < kSoftmaxSides; ++side) {
    SoftmaxCase in = NextItemCase(6, 20, 11);
    in.vectors[side](3, 2) = kNan;
    EXPECT_TRUE(std::isnan(Run(Prepare(in, DType::kBf16, 0)).loss)) << side;
  }
}

TEST_P(CandidateSoftmaxTest, AddsToGradientsOrLeavesThemOut) {
  const SoftmaxCase in = NextItemCase(6, 20, 11);
  SoftmaxReference reference(in);
  CandidateSoftmax op = Prepare(in, DType::kFp32, 1);
  GradientTarget* targets[] = {&op.grad_queries, &op.grad_candidates, &op.grad_positives};
  for (int side = 0; side < kSoftmaxSides; ++side) {
    std::vector<double>& sums = reference.values.grads[side].values;
    const Table earlier = RandomTable(in.vectors[side].rows, 6);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += earlier.values[i];
    *targets[side] = {Upload(earlier, DType::kFp32), /*add=*/true};
  }
  ExpectRight(in, reference, DType::kFp32, Run(op));

  CandidateSoftmax loss_only = op;
  loss_only.grad_queries = {};
  stream().ZeroBytes(op.loss, sizeof(float));
  stream().Launch(loss_only);
  ExpectRight(in, reference, DType::kFp32, Results(op));
}

TEST_P(CandidateSoftmaxTest, OneGraphServesAnyCountsAndRepeatsBitForBit) {
  for (const DType type : kTypes) {
    SoftmaxCase in = NextItemCase(16, 90, 70);
    const CandidateSoftmax op = Prepare(in, type, 20000);
    Graph graph;
    const auto replay = [&](int32_t queries, int32_t candidates) {
      in.query_count = queries;
      in.candidate_count = candidates;
      stream().Copy(const_cast<int32_t*>(op.queries.count), &in.query_count, 1);
      stream().Copy(const_cast<int32_t*>(op.candidates.count), &in.candidate_count, 1);
      stream().Replay(graph, [&] { stream().Launch(op); });
      SoftmaxResults results = Results(op);
      ExpectRight(in, SoftmaxReference(in), type, results);
      return results;
    };
    const SoftmaxResults first = replay(90, 70);
    replay(11, 9);
    const SoftmaxResults again = replay(90, 70);
    EXPECT_EQ(again.loss, first.loss);
    for (int side = 0; side < kSoftmaxSides; ++side) {
      EXPECT_TRUE(AllClose(again.grads[side], first.grads[side], 0));
    }
  }
}

TEST(RetrievalWorkTest, CountsAllPairsAndEachVectorOnce) {
  const Matrix queries = {nullptr, DType::kBf16, 3, 4, 8};
  const Matrix others = {nullptr, DType::kBf16, 10, 4, 8};
  CandidateSoftmax op = {.queries = {queries}, .candidates = {others}, .positives = queries};
  EXPECT_EQ(WorkOf(op).flops, 240);
  EXPECT_EQ(WorkOf(op).bytes, 128);
  op.grad_queries.values = queries;
  EXPECT_EQ(WorkOf(op).flops, 720);
  EXPECT_EQ(WorkOf(op).bytes, 256);
  EXPECT_EQ(WorkOf(CountItemsAhead{.queries = {queries}, .items = {others}}).flops, 240);
}

}  // namespace
}  // namespace shoal

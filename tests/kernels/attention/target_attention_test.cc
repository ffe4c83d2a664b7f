// Most cases are made of small integers. Every activation is then exact in bf16 and every sum in
// fp32, so a result may differ from float64's only by its own last rounding.
#include "kernels/attention/target_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "absl/strings/str_join.h"
#include "kernels/attention/work.h"
#include "tests/kernels/attention/target_reference.h"

namespace shoal {
namespace {

struct TargetPath {
  DType type;
  int dim;
  std::vector<int> widths;
  bool fused = false;  // Whether a GPU has fused kernels for it.
  int64_t chunk_bytes = 0;
};

class TargetAttentionTest : public DeviceTest {
 protected:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

  struct Operations {
    TargetAttentionForward forward;
    TargetAttentionBackward backward;
  };

  bool on_gpu() const { return GetParam() == DeviceKind::kCuda; }

  // The small chunks cut most histories.
  std::vector<TargetPath> Paths() const {
    using enum DType;
    std::vector<TargetPath> paths = {{kFp32, 5, {7, 3}, false, 8000},
                                     {kFp32, 16, {}},
                                     {kBf16, 3, {9, 20, 4}, false, 1},
                                     {kBf16, 8, {12}, true}};
    if (!on_gpu()) return paths;
    paths.insert(paths.end(), {{kFp32, 70, {140, 30}},
                               {kBf16, 264, {16}, false, 200000},
                               {kBf16, 32, {64, 32}, true},
                               {kBf16, 64, {64, 32}, true},
                               {kBf16, 40, {36, 20}, true},
                               {kBf16, 64, {64}, true},
                               {kBf16, 56, {80, 40}, true},
                               {kBf16, 64, {128, 64}, true},
                               {kBf16, 72, {100}, true},
                               {kBf16, 128, {128, 128}, true}});
    return paths;
  }
  static std::string NameOf(const TargetPath& path) {
    return Cat(DTypeName(path.type), ", dim ", path.dim, ", ", absl::StrJoin(path.widths, "-"));
  }

  // About `per_row` values of a row are ±1, and the others 0.
  Table Signs(int64_t rows, int64_t cols, int64_t per_row) {
    Table table = {rows, cols};
    for (double& x : table.values) {
      x = RandomBetween(1, cols) <= per_row ? static_cast<double>(2 * RandomBetween(0, 1) - 1) : 0;
    }
    return table;
  }

  // The spare rows hold NaN.
  TargetCase IntegerCase(const TargetPath& path, const std::vector<int32_t>& lengths,
                         int spare_rows, int queries_each = 1) {
    TargetCase in = {.offsets = {0}, .queries_each = queries_each};
    for (const int32_t length : lengths) in.offsets.push_back(in.offsets.back() + length);
    TargetTensors& values = in.values;
    values.output = Signs(std::ssize(lengths) * queries_each, path.dim, 3);
    values.queries = Signs(values.output.rows, path.dim, path.dim * 3 / 4);
    values.tokens = Signs(in.offsets.back() + spare_rows, path.dim, path.dim * 3 / 4);
    std::fill(values.tokens.values.end() - int64_t{spare_rows} * path.dim,
              values.tokens.values.end(), kNan);
    int64_t inputs = int64_t{4} * path.dim;
    for (const int width : path.widths) {
      values.weights.push_back(Signs(width, inputs, 4));
      values.biases.push_back(Signs(1, width, width));
      inputs = width;
    }
    values.weights.push_back(Signs(1, inputs, inputs));
    values.biases.push_back(Signs(1, 1, 1));
    return in;
  }

  // Its values use all bits of bf16. None is negative, and the biases keep every ReLU open.
  TargetCase FractionCase(const TargetPath& path, const std::vector<int32_t>& lengths) {
    TargetCase in = IntegerCase(path, lengths, 0);
    const auto fill = [&](Table& table, double low, double scale) {
      for (double& x : table.values)
        x = low + scale * static_cast<double>(RandomBetween(0, 127)) / 128;
    };
    for (Table* table : {&in.values.output, &in.values.queries, &in.values.tokens})
      fill(*table, 0, 1);
    for (Table& table : in.values.biases) fill(table, 1, 1);
    for (Table& table : in.values.weights) fill(table, 0, std::exp2(-std::ilogb(table.cols)));
    return in;
  }

  static Table Padded(const Table& table, int64_t rows) {
    Table padded = {rows, PaddedWidth(table.cols)};
    for (int64_t row = 0; row < table.rows; ++row) {
      for (int64_t col = 0; col < table.cols; ++col) padded(row, col) = table(row, col);
    }
    return padded;
  }

  // The matrix lies between columns of NaN, as in a concat.
  Matrix UploadInside(const Table& table, DType type) {
    Table wide = {table.rows, table.cols + 16, std::vector(table.rows * (table.cols + 16), kNan)};
    for (int64_t row = 0; row < table.rows; ++row) {
      for (int64_t col = 0; col < table.cols; ++col) wide(row, 8 + col) = table(row, col);
    }
    return Upload(wide, type).Columns(8, table.cols);
  }

  Operations Prepare(const TargetCase& in, const TargetPath& path) {
    FreeUploads();
    const TargetTensors& values = in.values;
    TargetAttentionInputs inputs = {
        .histories = {.queries = UploadInside(values.queries, path.type),
                      .tokens = UploadInside(values.tokens, path.type),
                      .offsets = Upload(in.offsets),
                      .queries_each = in.queries_each},
        .chunk_bytes = path.chunk_bytes};
    std::vector<LinearTensors> grad_layers;
    for (size_t i = 0; i < values.weights.size(); ++i) {
      const Table weights = Padded(values.weights[i], PaddedWidth(values.weights[i].rows));
      inputs.layers.push_back(
          {Upload(weights, path.type), Upload(Padded(values.biases[i], 1), path.type)});
      grad_layers.push_back({Poisoned(weights.rows, weights.cols, DType::kFp32),
                             Poisoned(1, weights.rows, DType::kFp32)});
    }
    return {{inputs, Poisoned(values.queries.rows, path.dim, path.type)},
            {inputs,
             {.output = UploadInside(values.output, path.type),
              .queries = Poisoned(values.queries.rows, path.dim, path.type),
              .tokens = Poisoned(values.tokens.rows, path.dim, path.type)},
             grad_layers}};
  }

  void Launch(const Operations& ops) {
    stream().Launch(ops.forward);
    stream().Launch(ops.backward);
  }

  // The output, the queries' and the tokens' gradients, and then each layer's two, with padding.
  std::vector<Table> Results(const Operations& ops) {
    const HistoryGradients& grads = ops.backward.grads;
    std::vector<Table> all = {Download(ops.forward.output), Download(grads.queries),
                              Download(grads.tokens)};
    for (const LinearTensors& layer : ops.backward.grad_layers) {
      all.insert(all.end(), {Download(layer.weights), Download(layer.bias)});
    }
    return all;
  }
  static std::vector<Table> Listed(const TargetTensors& results) {
    std::vector<Table> all = {results.output, results.queries, results.tokens};
    for (size_t i = 0; i < results.weights.size(); ++i) {
      all.push_back(Padded(results.weights[i], PaddedWidth(results.weights[i].rows)));
      all.push_back(Padded(results.biases[i], 1));
    }
    return all;
  }
  std::vector<Table> Run(const TargetCase& in, const TargetPath& path) {
    const Operations ops = Prepare(in, path);
    Launch(ops);
    return Results(ops);
  }

  static void ExpectExact(const TargetReference& reference, const TargetPath& path,
                          const std::vector<Table>& results) {
    ASSERT_LE(reference.largest, 256) << "bf16 has no larger odd integers";
    std::vector<Table> expected = Listed(reference.results);
    for (size_t i = 0; i < results.size(); ++i) {
      if (i < 3 && path.type == DType::kBf16) {
        for (double& x : expected[i].values) {
          Bf16 rounded = {};
          Store(&rounded, static_cast<float>(x));
          x = Load(&rounded);
        }
      }
      EXPECT_TRUE(AllClose(results[i], expected[i], 0)) << NameOf(path) << ", result " << i;
    }
  }
};
SHOAL_ON_EACH_DEVICE(TargetAttentionTest);

TEST_P(TargetAttentionTest, IsExactOnIntegersAtTheEdgesOfSlabs) {
  for (const TargetPath& path : Paths()) {
    const TargetCase in = IntegerCase(path, {0, 1, 15, 16, 17, 0, 0, 32, 33, 2, 129, 7, 48, 0}, 21);
    const TargetReference reference = ReferenceTargetAttention(in);
    for (const Table& table : Listed(reference.results)) {
      EXPECT_TRUE(table.values.size() == 8 ||
                  std::ranges::any_of(table.values, [](double x) { return x != 0; }));
    }
    ExpectExact(reference, path, Run(in, path));
  }
}

// On a GPU, each warp takes several histories.
TEST_P(TargetAttentionTest, IsExactOnManyHistories) {
  std::vector<int32_t> lengths(on_gpu() ? 4500 : 200);
  for (int32_t& length : lengths) {
    length = static_cast<int32_t>(RandomBetween(0, RandomBetween(0, 49) == 0 ? 70 : 2));
  }
  for (TargetPath path : Paths()) {
    path.chunk_bytes *= 20;
    const TargetCase in = IntegerCase(path, lengths, 0);
    ExpectExact(ReferenceTargetAttention(in), path, Run(in, path));
  }
}

TEST_P(TargetAttentionTest, ABatchWithoutTokensGivesZeros) {
  for (const TargetPath& path : Paths()) {
    for (const int histories : {0, 3}) {
      for (const int spare_rows : {0, 11}) {
        TargetCase in = IntegerCase(path, std::vector<int32_t>(histories), spare_rows);
        std::ranges::fill(in.values.queries.values, kNan);
        ExpectExact(ReferenceTargetAttention(in), path, Run(in, path));
      }
    }
  }
}

TEST_P(TargetAttentionTest, AddsToEitherGradient) {
  for (const TargetPath& path : Paths()) {
    for (const bool to_queries : {false, true}) {
      const TargetCase in = IntegerCase(path, {20, 0, 3}, 9);
      TargetReference reference = ReferenceTargetAttention(in);
      Table& sum = to_queries ? reference.results.queries : reference.results.tokens;
      const Table earlier = Signs(sum.rows, sum.cols, sum.cols);
      for (size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += earlier.values[i];

      Operations ops = Prepare(in, path);
      HistoryGradients& grads = ops.backward.grads;
      (to_queries ? grads.queries : grads.tokens) = UploadInside(earlier, path.type);
      (to_queries ? grads.add_to_queries : grads.add_to_tokens) = true;
      Launch(ops);
      ExpectExact(reference, path, Results(ops));
    }
  }
}

TEST_P(TargetAttentionTest, QueriesMayShareAHistory) {
  for (const TargetPath& path : Paths()) {
    const TargetCase in = IntegerCase(path, {19, 0, 5}, 2, /*queries_each=*/11);
    const Operations ops = Prepare(in, path);
    stream().Launch(ops.forward);
    ExpectExact(ReferenceTargetAttention(in), path, {Download(ops.forward.output)});
  }
}

TEST_P(TargetAttentionTest, TakesRowsThatDoNotStartOn16Bytes) {
  const TargetPath path = {DType::kBf16, 16, {16, 8}};
  const TargetCase in = IntegerCase(path, {19, 5}, 2);
  Operations ops = Prepare(in, path);
  ops.forward.output = Poisoned(2, 17, path.type).Columns(1, 16);
  ops.backward.grads.tokens = Poisoned(26, 17, path.type).Columns(1, 16);
  Launch(ops);
  ExpectExact(ReferenceTargetAttention(in), path, Results(ops));
}

// A term of a result passes at most one rounding to the type for each layer, for the folded
// weights, for q ⊙ h, for the score's gradient and for the result. Each addition may truncate in
// fp32.
TEST_P(TargetAttentionTest, RoundsFractionsWithinTheBound) {
  for (const TargetPath& path : Paths()) {
    const TargetCase in = FractionCase(path, {40, 3, 17});
    double additions = 60 + 4 * path.dim;
    for (const Table& weights : in.values.weights)
      additions += static_cast<double>(weights.cols + 8);
    const auto roundings = static_cast<double>(in.values.weights.size() + 4);
    const double bound = std::expm1(additions * 0x1p-23 +
                                    roundings * (path.type == DType::kBf16 ? 0x1p-8 : 0x1p-24));
    const std::vector<Table> expected = Listed(ReferenceTargetAttention(in).results);
    const std::vector<Table> sizes = Listed(ReferenceTargetAttention(in, /*sign=*/1).results);
    const std::vector<Table> results = Run(in, path);
    for (size_t i = 0; i < results.size(); ++i) {
      for (size_t j = 0; j < results[i].values.size(); ++j) {
        ASSERT_NEAR(results[i].values[j], expected[i].values[j], bound * sizes[i].values[j])
            << NameOf(path) << ", result " << i << ", element " << j;
      }
    }
  }
}

TEST_P(TargetAttentionTest, OneGraphServesAnyLengths) {
  for (const TargetPath& path : Paths()) {
    TargetCase in = IntegerCase(path, {1, 0, 70, 20}, 0);
    const Operations ops = Prepare(in, path);
    Graph graph;
    for (const std::vector<int32_t>& offsets : {std::vector{0, 30, 31, 31, 50}, in.offsets}) {
      TargetCase now = in;
      now.offsets = offsets;
      stream().Copy(const_cast<int32_t*>(ops.forward.inputs.histories.offsets), offsets.data(), 5);
      stream().Replay(graph, [&] { Launch(ops); });
      ExpectExact(ReferenceTargetAttention(now), path, Results(ops));
    }
  }
}

TEST_P(TargetAttentionTest, RepeatsBitForBit) {
  for (TargetPath path : Paths()) {
    path.chunk_bytes *= 20;
    const TargetCase in = FractionCase(path, std::vector<int32_t>(on_gpu() ? 300 : 10, 21));
    const std::vector<Table> first = Run(in, path);
    const std::vector<Table> second = Run(in, path);
    for (size_t i = 0; i < first.size(); ++i) {
      EXPECT_TRUE(AllClose(second[i], first[i], 0)) << NameOf(path) << ", result " << i;
    }
  }
}

// Only the fused kernels promise the same bits, so the other paths get integers.
TEST_P(TargetAttentionTest, AnOutputDependsNeitherOnItsPlaceNorOnOthers) {
  for (const TargetPath& path : Paths()) {
    TargetCase in = path.fused && on_gpu() ? FractionCase(path, {53}) : IntegerCase(path, {53}, 0);
    const Table alone = Run(in, path)[0];
    const auto surround = [](Table& table, int64_t before, int64_t after) {
      table.values.insert(table.values.begin(), before * table.cols, kNan);
      table.values.insert(table.values.end(), after * table.cols, kNan);
      table.rows += before + after;
    };
    in.offsets = {0, 21, 74, 79};
    surround(in.values.tokens, 21, 5);
    surround(in.values.queries, 1, 1);
    surround(in.values.output, 1, 1);
    const Table among = Run(in, path)[0];
    EXPECT_TRUE(std::isnan(among(0, 0)) && std::isnan(among(2, 0))) << NameOf(path);
    for (int col = 0; col < path.dim; ++col)
      ASSERT_EQ(among(1, col), alone(0, col)) << NameOf(path);
  }
}

TEST(TargetAttentionWorkTest, CountsTheFoldedLayers) {
  const auto shape = [](int64_t rows, int64_t cols) {
    return Matrix{nullptr, DType::kBf16, rows, cols, cols};
  };
  const int32_t offsets[] = {0, 3, 10};
  TargetAttentionInputs inputs = {.histories = {shape(2, 4), shape(100, 4)},
                                  .layers = {{shape(24, 16)}, {shape(8, 24)}}};
  // A query takes 96 multiply-adds, and a token 192 + 24 + 4.
  EXPECT_EQ(WorkOf(TargetAttentionForward{inputs}).flops, 44384);
  inputs.host_offsets = offsets;
  EXPECT_EQ(WorkOf(TargetAttentionForward{inputs}).flops, 4784);
  EXPECT_EQ(WorkOf(TargetAttentionForward{inputs}).bytes, 112);
  EXPECT_EQ(WorkOf(TargetAttentionBackward{inputs}).flops, 14352);
  EXPECT_EQ(WorkOf(TargetAttentionBackward{inputs}).bytes, 208);
}

}  // namespace
}  // namespace shoal

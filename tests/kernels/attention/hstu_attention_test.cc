#include "kernels/attention/hstu_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/attention/work.h"
#include "tests/kernels/attention/attention_reference.h"

namespace shoal {
namespace {

struct AttentionPath {
  DType type;
  AttentionKernels kernels;
  int dim;
};

std::string NameOf(const AttentionPath& path) {
  constexpr const char* kNames[] = {"plain", "mma", "wgmma"};
  return Cat(kNames[static_cast<int>(path.kernels)], " ", DTypeName(path.type), " ", path.dim);
}

using AttentionTables = std::array<Table, kAttentionResults>;

// Whether `rows` rows have the same bits, and are numbers.
bool SameRows(const Table& a, int64_t a_row, const Table& b, int64_t b_row, int64_t rows) {
  const double* first = a.values.data() + a_row * a.cols;
  const int64_t count = rows * a.cols;
  return std::all_of(first, first + count, [](double x) { return std::isfinite(x); }) &&
         std::memcmp(first, b.values.data() + b_row * b.cols, count * sizeof(double)) == 0;
}

void FillRows(Table& table, int64_t first, int64_t end, double value) {
  std::fill(table.values.begin() + first * table.cols, table.values.begin() + end * table.cols,
            value);
}

class HstuAttentionTest : public DeviceTest {
 protected:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  struct Operations {
    HstuAttentionForward forward;
    HstuAttentionBackward backward;
    Matrix grads;  // Holds the three gradients, after a first part that nothing may write.
  };

  bool on_gpu() const { return GetParam() == DeviceKind::kCuda; }

  std::vector<AttentionPath> Paths() const {
    using enum AttentionKernels;
    std::vector<AttentionPath> paths = {{DType::kFp32, kPlain, 5}, {DType::kBf16, kPlain, 8}};
    if (!on_gpu()) return paths;
    paths.push_back({DType::kFp32, kPlain, 150});
    for (const AttentionKernels kernels : {kMma, kWgmma}) {
      for (const int dim : {32, 64, 128}) paths.push_back({DType::kBf16, kernels, dim});
    }
    return paths;
  }

  // The spare rows hold NaN. About one value in `sparsity` is not zero.
  AttentionCase NewCase(const std::vector<int32_t>& lengths, int heads, int dim, int spare_rows,
                        int sparsity = 1) {
    AttentionCase in = {.heads = heads, .max_length = 200, .offsets = {0}};
    for (const int32_t length : lengths) in.offsets.push_back(in.offsets.back() + length);
    for (Table* table : {&in.queries, &in.keys, &in.values, &in.grad_output}) {
      *table = RandomTable(in.offsets.back() + spare_rows, int64_t{heads} * dim);
      for (double& x : table->values) x = RandomBetween(1, sparsity) == 1 ? x : 0;
      FillRows(*table, in.offsets.back(), table->rows, kNan);
    }
    for (double& x : in.queries.values) x *= 2;  // Scores then reach both ends of the SiLU.
    return in;
  }

  // The inputs are columns of one matrix, as in HSTU's layer. So are the gradients.
  Operations Prepare(const AttentionCase& in, const AttentionPath& path) {
    const int64_t rows = in.queries.rows;
    const int64_t cols = in.queries.cols;
    Table joined = {rows, 4 * cols, std::vector(rows * 4 * cols, kNan)};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        joined(row, cols + col) = in.values(row, col);
        joined(row, 2 * cols + col) = in.queries(row, col);
        joined(row, 3 * cols + col) = in.keys(row, col);
      }
    }
    const Matrix uvqk = Upload(joined, path.type);
    const Matrix grads = Poisoned(rows, 4 * cols, path.type);
    const AttentionInputs inputs = {.queries = uvqk.Columns(2 * cols, cols),
                                    .keys = uvqk.Columns(3 * cols, cols),
                                    .values = uvqk.Columns(cols, cols),
                                    .heads = in.heads,
                                    .scale = static_cast<float>(1 / in.max_length),
                                    .sequences = static_cast<int32_t>(in.offsets.size() - 1),
                                    .offsets = Upload(in.offsets),
                                    .fastest = path.kernels};
    return {{.inputs = inputs,
             .candidates = in.candidates.empty() ? nullptr : Upload(in.candidates),
             .output = Poisoned(rows, cols, path.type)},
            {.inputs = inputs,
             .grad_output = Upload(in.grad_output, path.type),
             .grad_queries = grads.Columns(2 * cols, cols),
             .grad_keys = grads.Columns(3 * cols, cols),
             .grad_values = grads.Columns(cols, cols)},
            grads};
  }

  void Launch(const Operations& ops) {
    stream().Launch(ops.forward);
    if (ops.forward.candidates == nullptr) stream().Launch(ops.backward);
  }
  AttentionTables Results(const Operations& ops) {
    const Table untouched = Download(ops.grads.Columns(0, ops.grads.cols / 4));
    EXPECT_TRUE(std::ranges::all_of(untouched.values, [](double x) { return std::isnan(x); }));
    return {Download(ops.forward.output), Download(ops.backward.grad_queries),
            Download(ops.backward.grad_keys), Download(ops.backward.grad_values)};
  }
  AttentionTables Run(const AttentionCase& in, const AttentionPath& path) {
    FreeUploads();
    const Operations ops = Prepare(in, path);
    Launch(ops);
    return Results(ops);
  }

  static void ExpectRight(const AttentionCase& in, const AttentionPath& path,
                          const AttentionTables& results, int row_step = 1) {
    const AttentionRounding rounding = {.results_to_bf16 = path.type == DType::kBf16,
                                        .tensor_cores = path.kernels != AttentionKernels::kPlain};
    for (int i = 0; i < (in.candidates.empty() ? kAttentionResults : 1); ++i) {
      EXPECT_TRUE(
          MatchesAttention(in, static_cast<AttentionResult>(i), results[i], rounding, row_step))
          << NameOf(path);
    }
  }
};
SHOAL_ON_EACH_DEVICE(HstuAttentionTest);

TEST_P(HstuAttentionTest, MatchesFloat64AtTheEdgesOfTiles) {
  std::vector<int32_t> lengths = {0, 1, 33, 2, 0, 0, 31, 64, 65, 32, 97, 0};
  if (on_gpu()) lengths.insert(lengths.end(), {128, 63, 129, 127, 192, 193, 257});
  for (const AttentionPath& path : Paths()) {
    const AttentionCase in = NewCase(lengths, path.dim == 32 ? 3 : 2, path.dim, 70);
    ExpectRight(in, path, Run(in, path));
  }
}

// The bound on rounding grows with the number of terms. Sparse inputs keep it below what a missed
// block would change.
TEST_P(HstuAttentionTest, MatchesFloat64OnALongSequence) {
  for (const AttentionPath& path : Paths()) {
    const AttentionCase in =
        NewCase({3, on_gpu() ? 16384 : 1000}, 1, path.dim, 0, path.dim < 32 ? 2 : 16);
    ExpectRight(in, path, Run(in, path), on_gpu() ? 509 : 61);
  }
}

// On a GPU, each thread block takes several jobs, and each thread lists several sequences.
TEST_P(HstuAttentionTest, MatchesFloat64OnManySequences) {
  std::vector<int32_t> lengths(on_gpu() ? 1100 : 100);
  for (int32_t& length : lengths) {
    length = static_cast<int32_t>(RandomBetween(0, on_gpu() && RandomBetween(0, 9) == 0 ? 300 : 6));
  }
  for (const AttentionPath& path : Paths()) {
    const AttentionCase in = NewCase(lengths, 1, path.dim, 1);
    ExpectRight(in, path, Run(in, path), 29);
  }
}

TEST_P(HstuAttentionTest, ScoresFarFromZeroDoNotOverflow) {
  for (const AttentionPath& path : Paths()) {
    AttentionCase in = NewCase({40}, 1, path.dim, 0);
    for (double& x : in.keys.values) x *= 256;
    ExpectRight(in, path, Run(in, path));
  }
}

TEST_P(HstuAttentionTest, ABatchWithoutTokensGivesZeros) {
  for (const AttentionPath& path : Paths()) {
    for (const int sequences : {0, 3}) {
      for (const int spare_rows : {0, 5}) {
        const AttentionCase in = NewCase(std::vector<int32_t>(sequences), 2, path.dim, spare_rows);
        ExpectRight(in, path, Run(in, path));
      }
    }
  }
}

TEST_P(HstuAttentionTest, CandidatesSeeTheHistoryAndThemselves) {
  for (const AttentionPath& path : Paths()) {
    AttentionCase in = NewCase({70, 0, 140, 66, 330, 300, 1, 200}, 2, path.dim, 3);
    in.candidates = {0, 0, 140, 1, 300, 172, 1, 70};
    ExpectRight(in, path, Run(in, path));
  }
}

TEST_P(HstuAttentionTest, RowsThatDoNotStartOn16BytesTakeThePlainKernels) {
  const AttentionPath path = {DType::kBf16, AttentionKernels::kWgmma, 32};
  const AttentionCase in = NewCase({70}, 1, path.dim, 2);
  Operations ops = Prepare(in, path);
  ops.forward.output = Poisoned(in.queries.rows, path.dim + 1, path.type).Columns(1, path.dim);
  stream().Launch(ops.forward);
  EXPECT_TRUE(MatchesAttention(in, kAttentionOutput, Download(ops.forward.output),
                               {.results_to_bf16 = true}));
}

TEST_P(HstuAttentionTest, OneGraphServesAnyLengthsAndRepeatsBitForBit) {
  for (const AttentionPath& path : Paths()) {
    AttentionCase in = NewCase({1, 0, on_gpu() ? 1500 : 100, 40}, 3, path.dim, 0);
    const Operations ops = Prepare(in, path);
    Graph graph;
    const auto replay = [&](const std::vector<int32_t>& offsets) {
      stream().Copy(const_cast<int32_t*>(ops.forward.inputs.offsets), offsets.data(), 5);
      stream().Replay(graph, [&] { Launch(ops); });
      return Results(ops);
    };
    const AttentionTables first = replay(in.offsets);
    const std::vector<int32_t> offsets = std::exchange(in.offsets, {0, 70, 71, 71, 90});
    ExpectRight(in, path, replay(in.offsets));
    const AttentionTables again = replay(offsets);
    for (int i = 0; i < kAttentionResults; ++i) {
      EXPECT_TRUE(SameRows(first[i], 0, again[i], 0, first[i].rows)) << NameOf(path) << ", " << i;
    }
  }
}

TEST_P(HstuAttentionTest, ASequenceDependsNeitherOnItsPlaceNorOnOthers) {
  constexpr int kLength = 150;
  constexpr int kBefore = 37;
  for (const AttentionPath& path : Paths()) {
    const AttentionCase alone = NewCase({kLength}, 2, path.dim, 0);
    AttentionCase among = NewCase({kBefore, kLength, 9}, 2, path.dim, 100);
    for (const auto matrix : {&AttentionCase::queries, &AttentionCase::keys, &AttentionCase::values,
                              &AttentionCase::grad_output}) {
      Table& table = among.*matrix;
      FillRows(table, 0, kBefore, kInfinity);
      FillRows(table, kBefore, table.rows, kNan);
      std::ranges::copy((alone.*matrix).values, &table(kBefore, 0));
    }
    const AttentionTables expected = Run(alone, path);
    const AttentionTables results = Run(among, path);
    for (int i = 0; i < kAttentionResults; ++i) {
      EXPECT_TRUE(SameRows(results[i], kBefore, expected[i], 0, kLength))
          << NameOf(path) << ", " << i;
    }
  }
}

TEST_P(HstuAttentionTest, LaterTokensChangeNoBitOfAnOutput) {
  constexpr int kLength = 200;
  for (const AttentionPath& path : Paths()) {
    const AttentionCase in = NewCase({kLength}, 1, path.dim, 0);
    const Table expected = Run(in, path)[kAttentionOutput];
    for (const int kept : {1, 64, 77, 135}) {
      AttentionCase changed = in;
      FillRows(changed.queries, kept, kLength, kNan);
      FillRows(changed.keys, kept, kLength, kept == 77 ? kInfinity : kNan);
      FillRows(changed.values, kept, kLength, -0x1p100);
      FillRows(changed.values, RoundUp(kept, 64), kLength, kNan);
      EXPECT_TRUE(SameRows(Run(changed, path)[kAttentionOutput], 0, expected, 0, kept))
          << NameOf(path) << ", " << kept;

      changed.offsets = {0, kept};
      EXPECT_TRUE(SameRows(Run(changed, path)[kAttentionOutput], 0, expected, 0, kept))
          << NameOf(path) << ", cut at " << kept;
    }
  }
}

TEST(HstuAttentionWorkTest, CountsThePairsThatSeeEachOther) {
  const int32_t offsets[] = {0, 3, 3, 4};
  AttentionInputs inputs = {.queries = {nullptr, DType::kBf16, 6, 10, 40}, .sequences = 3};
  EXPECT_EQ(WorkOf(HstuAttentionForward{inputs}).flops, 360);  // Three times 3 pairs.
  inputs.host_offsets = offsets;
  EXPECT_EQ(WorkOf(HstuAttentionForward{inputs}).flops, 280);  // 6 pairs, and 1.
  EXPECT_EQ(WorkOf(HstuAttentionForward{inputs}).bytes, 320);
  EXPECT_EQ(WorkOf(HstuAttentionBackward{inputs}).flops, 700);
  EXPECT_EQ(WorkOf(HstuAttentionBackward{inputs}).bytes, 560);
}

}  // namespace
}  // namespace shoal

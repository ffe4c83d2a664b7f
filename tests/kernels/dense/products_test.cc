// The matrix products and the dot interaction, against float64 loops.
#include <omp.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/dense/dot_interaction.h"
#include "kernels/dense/gemm.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

Table Transposed(const Table& table) {
  Table result = {table.cols, table.rows};
  for (int64_t i = 0; i < table.rows; ++i) {
    for (int64_t j = 0; j < table.cols; ++j) result(j, i) = table(i, j);
  }
  return result;
}

Table Product(const Table& a, const Table& b) {
  Table c = {a.rows, b.cols};
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.cols; ++k) {
      for (int64_t j = 0; j < b.cols; ++j) c(i, j) += a(i, k) * b(k, j);
    }
  }
  return c;
}

class GemmTest : public DeviceTest {
 protected:
  // The three products of a layer, each with the epilogue that it is used with.
  void CheckLayer(DType type, int64_t m, int64_t k, int64_t n) {
    SCOPED_TRACE(Cat(DTypeName(type), " ", m, " x ", k, " x ", n));
    Table x = RandomTable(m, k);
    std::fill_n(x.values.begin(), m / 2 * k, 0.0);
    const Table w = RandomTable(n, k);
    const Table bias = RandomTable(1, n);
    const Table grad_y = RandomTable(m, n);
    const Table earlier = RandomTable(m, k);

    Table expected = Product(x, Transposed(w));
    for (int64_t i = 0; i < m * n; ++i) {
      expected.values[i] = std::max(0.0, expected.values[i] + bias.values[i % n]);
    }
    const Matrix y = Poisoned(m, n, type);
    stream().Launch(Gemm{.a = Upload(x, type),
                         .b = Upload(w, type),
                         .transpose_b = true,
                         .c = y,
                         .bias = Upload(bias, type).data,
                         .relu = true});
    EXPECT_TRUE(AllClose(Download(y), expected, 2 * ToleranceOf(type)));

    expected = Product(grad_y, w);
    for (int64_t i = 0; i < m * k; ++i) expected.values[i] += earlier.values[i];
    const Matrix grad_x = Upload(earlier, type);
    stream().Launch(
        Gemm{.a = Upload(grad_y, type), .b = Upload(w, type), .c = grad_x, .accumulate = true});
    EXPECT_TRUE(AllClose(Download(grad_x), expected, 2 * ToleranceOf(type)));

    const Matrix grad_w = Poisoned(n, k, DType::kFp32);
    stream().Launch(
        Gemm{.a = Upload(grad_y, type), .transpose_a = true, .b = Upload(x, type), .c = grad_w});
    EXPECT_TRUE(AllClose(Download(grad_w), Product(Transposed(grad_y), x), 1e-5));
  }
};
SHOAL_ON_EACH_DEVICE(GemmTest);

TEST_P(GemmTest, PartsMatchOneProductWithZerosBetweenThem) {
  for (const DType type : kTypes) {
    for (const auto [parts, k, n] : {std::array{3, 8, 24}, {4, 136, 72}, {2, 256, 128}}) {
      SCOPED_TRACE(Cat(DTypeName(type), " ", parts, " of ", k, " x ", n));
      const int m = 203;
      const int inputs = parts * k;
      const int outputs = parts * n;
      const Table x = RandomTable(m, inputs);
      const Table w = RandomTable(outputs, k);
      const Table bias = RandomTable(1, outputs);
      const Table grad_y = RandomTable(m, outputs);
      Table diagonal = {outputs, inputs};
      Table expected_grad_w = {outputs, k};
      const Table all_pairs = Product(Transposed(grad_y), x);
      for (int i = 0; i < outputs; ++i) {
        for (int j = 0; j < k; ++j) {
          diagonal(i, i / n * k + j) = w(i, j);
          expected_grad_w(i, j) = all_pairs(i, i / n * k + j);
        }
      }
      Table expected = Product(x, Transposed(diagonal));
      for (int i = 0; i < m * outputs; ++i) {
        expected.values[i] = std::max(0.0, expected.values[i] + bias.values[i % outputs]);
      }

      const Gemm forward = {.a = Upload(x, type),
                            .b = Upload(w, type),
                            .transpose_b = true,
                            .c = Poisoned(m, outputs, type),
                            .bias = Upload(bias, type).data,
                            .relu = true,
                            .parts = {parts}};
      const Gemm to_x = {.a = Upload(grad_y, type),
                         .b = forward.b,
                         .c = Poisoned(m, inputs, type),
                         .parts = {parts}};
      const Gemm to_w = {
          .a = to_x.a,
          .transpose_a = true,
          .b = forward.a,
          .c = Poisoned(outputs, k, DType::kFp32),
          .parts = {.count = parts, .b = GemmParts::kColumns, .c = GemmParts::kRows}};
      for (const Gemm& gemm : {forward, to_x, to_w}) stream().Launch(gemm);
      EXPECT_TRUE(AllClose(Download(forward.c), expected, 2 * ToleranceOf(type)));
      EXPECT_TRUE(AllClose(Download(to_x.c), Product(grad_y, diagonal), 2 * ToleranceOf(type)));
      EXPECT_TRUE(AllClose(Download(to_w.c), expected_grad_w, 1e-5));
    }
  }
}

TEST_P(GemmTest, IsWholeWhenOpenMpGrantsFewerThreadsThanWereSet) {
  const CpuThreads threads(8);
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  CheckLayer(DType::kFp32, 256, 256, 256);
  omp_set_max_active_levels(levels);
}

TEST_P(GemmTest, MatchesFloat64AtAwkwardSizes) {
  for (const DType type : kTypes) {
    for (const int m : {0, 1, 255, 257}) {
      for (const int k : {13, 479}) {
        for (const int n : {1, 17, 64}) CheckLayer(type, m, k, n);
      }
    }
  }
}

// cuBLASLt's kernels for rows that are not aligned would turn it into 0.
TEST_P(GemmTest, AReluKeepsANanAlsoInAGraph) {
  for (const DType type : kTypes) {
    for (const auto& [m, k, n] :
         {std::array{1, 16, 8}, {100, 13, 17}, {100, 64, 61}, {9, 4096, 64}, {300, 512, 256}}) {
      SCOPED_TRACE(Cat(DTypeName(type), " ", m, " x ", k, " x ", n));
      Table x = RandomTable(m, k);
      x(m - 1, k / 2) = NAN;
      const Gemm gemm = {.a = Upload(x, type),
                         .b = Upload(RandomTable(n, k), type),
                         .transpose_b = true,
                         .c = Upload(Table{m, n}, type),
                         .bias = Upload(RandomTable(1, n), type).data,
                         .relu = true};
      Graph graph;
      stream().Replay(graph, [&] { stream().Launch(gemm); });
      const Table y = Download(gemm.c);
      EXPECT_EQ(std::ranges::count_if(y.values, [](double v) { return std::isnan(v); }), n);
      EXPECT_EQ(std::ranges::count_if(y.values, [](double v) { return v >= 0; }), (m - 1) * n);
    }
  }
}

class DotTest : public DeviceTest {
 protected:
  void Check(DType type, const DotShape& shape) {
    SCOPED_TRACE(Cat(DTypeName(type), " ", shape.vectors, " vectors of ", shape.dim));
    constexpr int kSamples = 7;
    const Table x = RandomTable(kSamples, int64_t{shape.vectors} * shape.dim);
    const Table grad_y = RandomTable(kSamples, shape.output_width());
    Table y = {grad_y.rows, grad_y.cols};
    Table grad_x = {x.rows, x.cols};
    for (int s = 0; s < kSamples; ++s) {
      int col = 0;
      for (; col < shape.kept; ++col) {
        y(s, col) = x(s, col);
        grad_x(s, col) = grad_y(s, col);
      }
      for (int i = 0; i < x.cols; i += shape.dim) {
        for (int j = i + shape.dim; j < x.cols; j += shape.dim, ++col) {
          for (int k = 0; k < shape.dim; ++k) {
            y(s, col) += x(s, i + k) * x(s, j + k);
            grad_x(s, i + k) += grad_y(s, col) * x(s, j + k);
            grad_x(s, j + k) += grad_y(s, col) * x(s, i + k);
          }
        }
      }
    }

    const Matrix input = Upload(x, type);
    const Matrix output = Poisoned(y.rows, y.cols, type);
    const Matrix grad_input = Poisoned(x.rows, x.cols, type);
    stream().Launch(DotForward{shape, input, output});
    stream().Launch(DotBackward{shape, input, Upload(grad_y, type), grad_input});
    EXPECT_TRUE(AllClose(Download(output), y, ToleranceOf(type)));
    EXPECT_TRUE(AllClose(Download(grad_input), grad_x, ToleranceOf(type)));
  }
};
SHOAL_ON_EACH_DEVICE(DotTest);

TEST_P(DotTest, MatchesFloat64AcrossTileEdges) {
  for (const DType type : kTypes) {
    for (const int vectors : {2, 5, 27, 32, 33, 70}) {
      for (const int dim : {1, 8, 17, 40, 128, 264}) {
        Check(type, {vectors, dim, RandomBetween(0, 1) == 0 ? 0 : dim});
      }
    }
  }
}

}  // namespace
}  // namespace shoal

// Fused and grouped products against the operations apart, which other tests check against float64.
// The operands are small integers, so that sums are exact in any order and the results must be
// equal.
#include "kernels/dense/fused_gemm.h"

#include <array>

#include "kernels/dense/copy_matrix.h"
#include "kernels/dense/gemm_group.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

class FusedGemmTest : public DeviceTest {
 protected:
  // Rows, columns, depth and parts: less than a tile, partial tiles, more steps than stages, more
  // tiles than blocks, and parts of one tile and of two.
  using Shape = std::array<int64_t, 4>;
  static constexpr Shape kShapes[] = {{1, 8, 8, 1},        {77, 136, 72, 1},     {301, 200, 456, 1},
                                      {256, 256, 1024, 1}, {1100, 4104, 136, 1}, {301, 384, 128, 3},
                                      {130, 512, 512, 2}};

  Matrix Random(int64_t rows, int64_t cols) {
    return Upload(RandomTable(rows, cols), DType::kBf16);
  }
  Matrix Integers(int64_t rows, int64_t cols) {
    Table table = {rows, cols};
    for (double& value : table.values) value = static_cast<double>(RandomBetween(-2, 2));
    return Upload(table, DType::kBf16);
  }
  Fp8Tensor NewCodes(Fp8Format format, int64_t rows, int64_t cols, float scale) {
    const auto bytes = [&](int64_t count, int64_t width) -> Matrix {
      const int64_t padded = RoundUp(width, kFp8RowMultiple);
      return {Upload(std::vector<uint8_t>(count * padded)), DType::kFp8, count, padded, padded};
    };
    return {format,
            bytes(rows, cols),
            bytes(cols, rows),
            Upload<float>({scale}),
            Upload<float>({0}),
            {Upload<uint32_t>({77}), 5}};
  }

  // The parts of b lie as those of a layer's weights do, or backward in FP8 of their transpose.
  Gemm NewProduct(const Shape& shape, bool forward, bool fp8) {
    const auto [rows, cols, depth, parts] = shape;
    Gemm gemm = {.a = Integers(rows, parts * depth),
                 .b = forward ? Integers(cols, depth)
                      : fp8   ? Integers(cols / parts, parts * depth)
                              : Integers(parts * depth, cols / parts),
                 .transpose_b = forward || fp8,
                 .c = Poisoned(rows, cols, DType::kBf16),
                 .bias = forward ? Integers(1, cols).data : nullptr,
                 .parts = {.count = static_cast<int>(parts),
                           .b = !forward && fp8 ? GemmParts::kColumns : GemmParts::kRows}};
    return fp8 ? InCodes(gemm, forward ? Fp8Format::kE4m3 : Fp8Format::kE5m2) : gemm;
  }
  Gemm NewWeightGradient(int64_t rows, int64_t cols, int64_t depth, bool fp8) {
    const Matrix c = Poisoned(rows, cols, DType::kFp32);
    if (!fp8) {
      return {.a = Integers(depth, rows), .transpose_a = true, .b = Integers(depth, cols), .c = c};
    }
    const int64_t padded = PaddedWidth(depth);
    Gemm gemm = InCodes(
        {.a = Integers(rows, padded), .b = Integers(cols, padded), .transpose_b = true, .c = c},
        Fp8Format::kE5m2);
    gemm.fp8->fast_accumulation = false;
    return gemm;
  }
  Gemm InCodes(Gemm gemm, Fp8Format a_format) {
    const Fp8Tensor a = NewCodes(a_format, gemm.a.rows, gemm.a.cols, 0.5);
    const Fp8Tensor b = NewCodes(Fp8Format::kE4m3, gemm.b.rows, gemm.b.cols, 0.25);
    stream().Launch(CastToFp8<ReadMatrix>{{gemm.a}, a});
    stream().Launch(CastToFp8<ReadMatrix>{{gemm.b}, b});
    gemm.a = a.codes;
    gemm.b = b.codes;
    gemm.fp8 = Fp8Operands{a.format, b.format, a.scale, b.scale, /*fast_accumulation=*/true};
    return gemm;
  }

  std::vector<uint8_t> Bytes(const Matrix& matrix) {
    return Download(matrix.At<uint8_t>(0), matrix.rows * matrix.stride * SizeOf(matrix.type));
  }
  Table ColumnSums(const Matrix& strip_sums) {
    const Table strips = Download(strip_sums);
    Table sums = {1, strips.cols};
    for (size_t i = 0; i < strips.values.size(); ++i) {
      sums.values[i % strips.cols] += strips.values[i];
    }
    return sums;
  }

  // `outputs` are all that `next` writes, but for its strip sums.
  template <typename Next>
  void ExpectFusedIsEqual(const Gemm& gemm, const Next& next, std::vector<Matrix> outputs,
                          const Matrix& strip_sums) {
    const FusedGemm<Next> fused = {gemm, next};
    if constexpr (kCudaBuilt) {
      ASSERT_TRUE(fused.SuitsHopper());
    }
    stream().Launch(gemm);
    stream().Launch(next);
    std::vector<std::vector<uint8_t>> expected;
    for (const Matrix& output : outputs) {
      expected.push_back(Bytes(output));
      stream().ZeroBytes(output.data, std::ssize(expected.back()));
    }
    const auto poison = [&](const Matrix& matrix) {
      const Matrix nans = Poisoned(matrix.rows, matrix.cols, matrix.type);
      stream().CopyBytes(matrix.data, nans.data, nans.rows * nans.cols * SizeOf(nans.type));
    };
    const bool sums = strip_sums.data != nullptr;
    const Table expected_sums = sums ? ColumnSums(strip_sums) : Table();
    if (sums) poison(strip_sums);
    poison(gemm.c);

    stream().Launch(fused);
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(Bytes(outputs[i]) == expected[i]) << "output " << i;
    }
    if (sums) {
      EXPECT_TRUE(AllClose(ColumnSums(strip_sums), expected_sums, 1e-5));
    }
  }

  // Runs the operation that make(product) returns with its outputs, in both types and all shapes.
  void CheckAllShapes(bool forward, const auto& make) {
    for (const auto& shape : kShapes) {
      for (const bool fp8 : {false, true}) {
        SCOPED_TRACE(Cat(shape[0], " x ", shape[1], " x ", shape[2], fp8 ? " in FP8" : ""));
        Gemm gemm = NewProduct(shape, forward, fp8);
        auto [op, outputs] = make(gemm);
        using Op = decltype(op);
        Matrix strip_sums;
        if constexpr (SumsStrips<Op>) {
          strip_sums = op.strip_sums = Poisoned(StripsFor(shape[0]), shape[1], DType::kFp32);
        }
        if constexpr (std::is_same_v<Op, CombineForward>) {
          if (!fp8) ExpectFusedIsEqual(gemm, op, outputs, strip_sums);
        } else if (fp8) {
          const Fp8Tensor to =
              NewCodes(forward ? Fp8Format::kE4m3 : Fp8Format::kE5m2, shape[0], shape[1], 2);
          outputs.insert(outputs.end(), {to.codes, to.transposed, FloatMatrix(to.maximum, 1, 1)});
          ExpectFusedIsEqual(gemm, CastToFp8<Op>{op, to, /*keep=*/true}, outputs, strip_sums);
        } else if constexpr (!std::is_same_v<Op, ReadMatrix>) {
          ExpectFusedIsEqual(gemm, op, outputs, strip_sums);
        }
      }
    }
  }

  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    if constexpr (kCudaBuilt) {
      if (stream().cuda_queue() != nullptr && HopperMultiprocessors(*stream().cuda_queue()) > 0)
        return;
    }
    GTEST_SKIP() << "only Hopper, in a build for it, fuses products";
  }
};
SHOAL_ON_EACH_DEVICE(FusedGemmTest);

TEST_P(FusedGemmTest, CrossForward) {
  for (const bool first : {true, false}) {
    CheckAllShapes(/*forward=*/true, [&](const Gemm& gemm) {
      const auto random = [&] { return Random(gemm.c.rows, gemm.c.cols); };
      const CrossForward op = {gemm.c, random(), first ? Matrix() : random(), gemm.c, random()};
      return std::pair(op, std::vector{op.gates, op.next});
    });
  }
}

TEST_P(FusedGemmTest, CrossBackward) {
  for (const bool last : {true, false}) {
    CheckAllShapes(/*forward=*/false, [&](const Gemm& gemm) {
      const auto random = [&] { return Random(gemm.c.rows, gemm.c.cols); };
      const auto later = [&] { return last ? Matrix() : random(); };
      const CrossBackward op = {gemm.c, random(), random(), later(), later(), random(), random()};
      return std::pair(op, std::vector{op.grad_u, op.grad_x0});
    });
  }
}

TEST_P(FusedGemmTest, ReluBackward) {
  CheckAllShapes(/*forward=*/false, [&](const Gemm& gemm) {
    const ReluBackward op = {Random(gemm.c.rows, gemm.c.cols).Columns(0, gemm.c.cols - 3), gemm.c,
                             gemm.c};
    return std::pair(op, std::vector{op.grad_input});
  });
}

TEST_P(FusedGemmTest, ActivationsWithDropout) {
  for (const Nonlinearity kind : {Nonlinearity::kRelu, Nonlinearity::kGelu, Nonlinearity::kSilu}) {
    const auto rule = [&](const Gemm& gemm) {
      return ActivationRule{.width = static_cast<int>(gemm.Part(0).c.cols) - 3,
                            .kind = kind,
                            .training_step = Upload<int64_t>({5}),
                            .least_kept = 20000,
                            .kept_factor = 2,
                            .keys = {1, 2, 3}};
    };
    CheckAllShapes(/*forward=*/true, [&](const Gemm& gemm) {
      const ActivateForward op = {gemm.c, Random(gemm.c.rows, gemm.c.cols), true, rule(gemm)};
      return std::pair(op, std::vector{op.x, op.output});
    });
    CheckAllShapes(/*forward=*/false, [&](const Gemm& gemm) {
      const ActivateBackward op = {
          gemm.c, Random(gemm.c.rows, gemm.c.cols), gemm.c, {}, rule(gemm)};
      return std::pair(op, std::vector{op.grad_x});
    });
  }
}

TEST_P(FusedGemmTest, SumsAndProductsKeepTheProduct) {
  for (const bool multiplies : {false, true}) {
    CheckAllShapes(/*forward=*/true, [&](Gemm& gemm) {
      gemm.relu = multiplies;
      const auto random = [&] { return Random(gemm.c.rows, gemm.c.cols); };
      const CombineForward op = {.multiplies = multiplies,
                                 .width = static_cast<int>(gemm.c.cols),
                                 .first = gemm.c,
                                 .second = random(),
                                 .output = random()};
      return std::pair(op, std::vector{op.first, op.output});
    });
  }
}

TEST_P(FusedGemmTest, CastAlone) {
  for (const bool forward : {true, false}) {
    CheckAllShapes(forward, [&](Gemm& gemm) {
      gemm.relu = forward;
      return std::pair(ReadMatrix{gemm.c}, std::vector{gemm.c});
    });
  }
}

// Pairs of tiles lie both ways, some half outside. The first kernel has more of them than clusters,
// and the members need a second one.
TEST_P(FusedGemmTest, GroupOfWeightGradients) {
  for (const bool fp8 : {false, true}) {
    for (const int64_t depth : {1, 203, 1000}) {
      SCOPED_TRACE(Cat("depth ", depth, fp8 ? " in FP8" : ""));
      std::vector<Gemm> gemms = {NewWeightGradient(1160, 1416, depth, fp8),
                                 NewWeightGradient(1272, 328, depth, fp8)};
      for (int i = 0; i < 48; ++i) {
        gemms.push_back(NewWeightGradient(8 + 8 * i, 392 - 8 * i, depth, fp8));
      }
      stream().Launch(GemmGroup{gemms});
      for (Gemm gemm : gemms) {
        const Table grouped = Download(gemm.c);
        gemm.c = Poisoned(gemm.c.rows, gemm.c.cols, DType::kFp32);
        stream().Launch(gemm);
        EXPECT_TRUE(grouped.values == Download(gemm.c).values) << gemm.c.rows << " rows";
      }
    }
  }
}

// Rows on their way to the host hold up a multiprocessor's messages to the other block of its
// cluster, which must not end before they come. A narrow result leaves no stores to wait for.
TEST_P(FusedGemmTest, GroupBesideScatteredHostRows) {
  constexpr int64_t kRows = 16384;
  constexpr int64_t kCols = 32;
  constexpr int64_t kStride = 16384;
  Arena arena(device());
  const Matrix near = FloatMatrix(arena.New<float>(kRows * kCols), kRows, kCols);
  const Matrix far = {arena.New<float>(kRows * kStride, Memory::kHost), DType::kFp32, kRows, kCols,
                      kStride};
  ASSERT_EQ(arena.status(), absl::OkStatus());
  const std::unique_ptr<Stream> beside = Must(device().NewStream(Priority::kLow));

  const std::vector<Gemm> gemms = {NewWeightGradient(16896, 8, 512, /*fp8=*/false)};
  stream().Launch(gemms[0]);
  const Table expected = Download(gemms[0].c);
  for (int round = 0; round < 300; ++round) {
    beside->WaitFor(stream());
    for (int i = 0; i < 8; ++i) {
      stream().Launch(GemmGroup{gemms});
      beside->Launch(i % 2 == 0 ? CopyMatrix{near, far} : CopyMatrix{far, near});
    }
    stream().WaitFor(*beside);
  }
  ASSERT_EQ(stream().Synchronize(), absl::OkStatus());
  EXPECT_TRUE(Download(gemms[0].c).values == expected.values);
}

}  // namespace
}  // namespace shoal

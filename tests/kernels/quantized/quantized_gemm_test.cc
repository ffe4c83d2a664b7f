// Every member of the W4A16 family against float64 on the unpacked weights.
#include <algorithm>
#include <set>

#include "kernels/quantized/quantized_family.h"
#include "tests/kernels/quantized/quantized_reference.h"
#include "tests/kernels/tables/packed_reference.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

constexpr uint16_t kNan16 = 0x7fff;  // In both types.
constexpr DType kActivationTypes[] = {DType::kBf16, DType::kFp16};
enum class Ending { kNone, kBias, kBiasRelu };

struct GemmCase {
  int64_t samples;
  int64_t inputs;
  int64_t outputs;
  int group = 128;
  DType type = DType::kBf16;
  Ending ending = Ending::kBias;
  bool ragged = false;  // Rows start on no particular boundary.
};

class QuantizedGemmTest : public DeviceTest {
 protected:
  // With NaN between the rows, which must neither be read nor overwritten.
  Matrix Upload16(const Table& table, DType type, bool ragged) {
    const int64_t stride = ragged ? table.cols + 1 : PaddedWidth(table.cols + 1);
    std::vector<uint16_t> bits(table.rows * stride + 1, kNan16);
    for (int64_t i = 0; i < std::ssize(table.values); ++i) {
      bits[ragged + i / table.cols * stride + i % table.cols] = Bits16(type, table.values[i]);
    }
    return {Upload(bits) + ragged, type, table.rows, table.cols, stride};
  }

  QuantizedWeights Quantize(const Table& exact, int group, DType type) {
    QuantizedWeights weights = {exact.rows, exact.cols, group, type};
    weights.packed = Upload(std::vector(weights.packed_bytes(), std::byte{0xff}));
    weights.tiles = Upload(std::vector(weights.tiled_bytes(), std::byte{0xff}));
    stream().Launch(QuantizeWeights{Upload(exact, DType::kFp32), weights});
    return weights;
  }
  std::vector<uint8_t> Bytes(const std::byte* data, int64_t count) {
    return Download(reinterpret_cast<const uint8_t*>(data), count);
  }
  Table Unpacked(const QuantizedWeights& weights) {
    const std::vector<uint8_t> packed = Bytes(weights.packed, weights.packed_bytes());
    Table table = {weights.outputs, weights.inputs};
    for (int64_t i = 0; i < std::ssize(table.values); ++i) {
      table.values[i] = PackedWeight(&packed[i / table.cols * weights.row_bytes()], weights.group,
                                     i % table.cols);
    }
    return table;
  }

  // Reads the result, checks that nothing beside it has changed, and poisons it again.
  Table TakeResult(const Matrix& c) {
    std::vector<uint16_t> bits = Download(c.At<uint16_t>(0), c.rows * c.stride);
    Table table = {c.rows, c.cols};
    for (int64_t i = 0; i < std::ssize(bits); ++i) {
      if (i % c.stride < c.cols) {
        table(i / c.stride, i % c.stride) = Real16(c.type, std::exchange(bits[i], kNan16));
      }
    }
    EXPECT_EQ(std::ranges::count(bits, kNan16), std::ssize(bits));
    stream().Copy(c.At<uint16_t>(0), bits.data(), std::ssize(bits));
    Must(stream().Synchronize());
    return table;
  }

  void CheckEveryMember(const GemmCase& p) {
    CheckEveryMember(p, RandomTable(p.outputs, p.inputs));
  }
  void CheckEveryMember(const GemmCase& p, const Table& exact) {
    SCOPED_TRACE(Cat(p.samples, " x ", p.inputs, " x ", p.outputs, ", group ", p.group, ", ",
                     DTypeName(p.type), ", ending ", static_cast<int>(p.ending), ", ragged ",
                     p.ragged));
    const Table a = RandomTable(p.samples, p.inputs);
    const Table bias = p.ending == Ending::kNone ? Table{1, p.outputs} : RandomTable(1, p.outputs);
    QuantizedGemm gemm = {
        .a = Upload16(a, p.type, p.ragged),
        .weights = Quantize(exact, p.group, p.type),
        .c = Upload16({p.samples, p.outputs}, p.type, p.ragged),
        .bias = p.ending == Ending::kNone ? nullptr : Upload16(bias, p.type, false).data,
        .relu = p.ending == Ending::kBiasRelu};
    const Table w = Unpacked(gemm.weights);
    Table expected = {p.samples, p.outputs};
    double squares = 0;
    for (int64_t m = 0; m < p.samples; ++m) {
      for (int64_t n = 0; n < p.outputs; ++n) {
        double sum = bias(0, n);
        for (int64_t k = 0; k < p.inputs; ++k) sum += a(m, k) * w(n, k);
        expected(m, n) = gemm.relu ? std::max(sum, 0.0) : sum;
      }
    }
    for (const double weight : w.values) squares += weight * weight;
    // Each weight is rounded to the type, and so is the result.
    const double unit = p.type == DType::kBf16 ? 0x1p-8 : 0x1p-11;
    const double noise = 3 * unit * std::sqrt(squares / static_cast<double>(p.outputs));

    TakeResult(gemm.c);
    for (gemm.member = QuantizedGemm::kCheapest; gemm.member < QuantizedMemberCount();
         ++gemm.member) {
      if (gemm.member >= 0 && !CanRun(gemm)) continue;
      const std::string name = gemm.member < 0 ? "cheapest" : QuantizedMemberName(gemm.member);
      stream().Launch(gemm);
      const Table actual = TakeResult(gemm.c);
      for (size_t i = 0; i < actual.values.size(); ++i) {
        const double wanted = expected.values[i];
        ASSERT_NEAR(actual.values[i], wanted, noise + unit * std::abs(wanted)) << name << " " << i;
      }
      stream().Launch(gemm);
      ASSERT_EQ(TakeResult(gemm.c).values, actual.values) << name << " does not repeat";
      members_run_.insert(gemm.member);
    }
    FreeUploads();
  }

  bool CanRun(const QuantizedGemm& gemm) {
    const GemmMachine machine = MachineOf(stream().cuda_queue());
    return QuantizedMemberMetrics(machine, gemm, gemm.member).refusal == nullptr;
  }

  std::set<int> members_run_;
};
SHOAL_ON_EACH_DEVICE(QuantizedGemmTest);

TEST_P(QuantizedGemmTest, EveryMemberIsRightForEachTypeGroupAndEpilogue) {
  for (const DType type : kActivationTypes) {
    for (const int group : kInt4Groups) {
      for (const Ending ending : {Ending::kNone, Ending::kBias, Ending::kBiasRelu}) {
        CheckEveryMember({19, 1100, 70, group, type, ending});
      }
    }
  }
  const int capability = MachineOf(stream().cuda_queue()).compute_capability;
  // With the cheapest, and on Hopper all but the CPU's.
  if (capability == 0 || capability == 90) {
    EXPECT_EQ(members_run_.size(), capability == 0 ? 3 : QuantizedMemberCount());
  }
}

TEST_P(QuantizedGemmTest, OddSizes) {
  for (const int64_t samples : {1, 255, 257}) {
    for (const int64_t inputs : {13, 479}) {
      for (const int64_t outputs : {1, 17}) {
        CheckEveryMember({.samples = samples,
                          .inputs = inputs,
                          .outputs = outputs,
                          .ragged = RandomBetween(0, 1) == 1});
      }
    }
  }
}

TEST_P(QuantizedGemmTest, RandomShapes) {
  for (int trial = 0; trial < 8; ++trial) {
    CheckEveryMember({RandomBetween(1, 140), RandomBetween(1, 1300), RandomBetween(1, 300),
                      kInt4Groups[trial % 3], kActivationTypes[trial % 2],
                      static_cast<Ending>(RandomBetween(0, 2)), trial >= 4});
  }
}

TEST_P(QuantizedGemmTest, OnTheCpuNoBitOfASampleDependsOnItsBatch) {
  if (stream().cuda_queue() != nullptr) return;
  constexpr int64_t kSamples = 109;
  for (const int group : kInt4Groups) {
    // The finer rounding of fp16 lets more differences between the sums show.
    const QuantizedGemm all = {.a = Upload16(RandomTable(kSamples, 333), DType::kFp16, false),
                               .weights = Quantize(RandomTable(150, 333), group, DType::kFp16),
                               .c = Upload16({kSamples, 150}, DType::kFp16, false)};
    stream().Launch(all);
    const Table expected = TakeResult(all.c);
    for (const int64_t batch : {1, 2, 4, 17}) {
      for (int64_t row = 0; row < kSamples; row += batch) {
        const int64_t rows = std::min(batch, kSamples - row);
        stream().Launch(QuantizedGemm{.a = all.a.Block(row, 0, rows, all.a.cols),
                                      .weights = all.weights,
                                      .c = all.c.Block(row, 0, rows, all.c.cols)});
      }
      EXPECT_TRUE(TakeResult(all.c).values == expected.values) << group << ", " << batch;
    }
  }
}

TEST_P(QuantizedGemmTest, ManyInputsGoRoundEveryRingOfStages) { CheckEveryMember({3, 9000, 20}); }

TEST_P(QuantizedGemmTest, GroupsOfZerosOrOfOneSmallValueKeepIt) {
  for (const DType type : kActivationTypes) {
    for (const double value : {0.0, 0x1.8p-9}) {
      CheckEveryMember({9, 257, 33, 64, type, Ending::kNone},
                       {33, 257, std::vector(33 * 257, value)});
    }
  }
}

TEST_P(QuantizedGemmTest, AGroupIsAFourBitPackedRow) {
  for (const int group : kInt4Groups) {
    Table exact = RandomTable(37, 301);
    for (double& value : exact.values) value = static_cast<float>(value / 7 + 0.01);
    const QuantizedWeights weights = Quantize(exact, group, DType::kBf16);
    std::vector<std::byte> expected;
    for (int64_t row = 0; row < exact.rows; ++row) {
      for (int64_t first = 0; first < exact.cols; first += group) {
        const int64_t count = std::min<int64_t>(group, exact.cols - first);
        const std::vector<float> values(&exact(row, first), &exact(row, first) + count);
        std::vector<std::byte> bytes =
            ReferencePack(values, static_cast<int>(count), RowType::kInt4);
        bytes.insert(bytes.end() - 4, group / 2 + 4 - bytes.size(), std::byte{0});
        expected.insert(expected.end(), bytes.begin(), bytes.end());
      }
    }
    EXPECT_EQ(Download(weights.packed, weights.packed_bytes()), expected);
  }
}

TEST_P(QuantizedGemmTest, RepackingStoredCodesGivesTheSameTilesAndTheirWeights) {
  for (const DType type : kActivationTypes) {
    QuantizedWeights weights = Quantize(RandomTable(64, 256), 32, type);
    const std::vector<uint8_t> tiles = Bytes(weights.tiles, weights.tiled_bytes());
    stream().ZeroBytes(weights.tiles, weights.tiled_bytes());
    weights.unpacked = Upload16({64, 256}, type, type == DType::kFp16);
    stream().Launch(RepackWeights{weights});
    EXPECT_EQ(Bytes(weights.tiles, weights.tiled_bytes()), tiles);

    Table expected = Unpacked(weights);
    const Matrix wide = Poisoned(64, 256, DType::kFp32);
    stream().Launch(UnpackWeights{weights, wide});
    EXPECT_TRUE(AllClose(Download(wide), expected, 1e-7));
    for (double& value : expected.values) value = Real16(type, Bits16(type, value));
    EXPECT_EQ(TakeResult(weights.unpacked).values, expected.values);
  }
}

TEST_P(QuantizedGemmTest, AWeightThatCannotBeStoredMakesItsOutputNan) {
  for (const double bad : {1e7, static_cast<double>(NAN)}) {
    Table exact = RandomTable(3, 200);
    exact(1, 150) = bad;
    QuantizedGemm gemm = {.a = Upload16(RandomTable(1, 200), DType::kBf16, false),
                          .weights = Quantize(exact, 128, DType::kBf16),
                          .c = Upload16({1, 3}, DType::kBf16, false)};
    for (gemm.member = 0; gemm.member < QuantizedMemberCount(); ++gemm.member) {
      if (!CanRun(gemm)) continue;
      stream().Launch(gemm);
      const Table c = TakeResult(gemm.c);
      EXPECT_TRUE(std::isfinite(c(0, 0)) && std::isnan(c(0, 1)) && std::isfinite(c(0, 2)));
    }
  }
}

}  // namespace
}  // namespace shoal

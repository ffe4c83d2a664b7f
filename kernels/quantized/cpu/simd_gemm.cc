// The lanes of a vector are outputs. A task is a band of samples by a panel of outputs, and takes
// the inputs a group at a time. For many samples it first widens a strip of the group's codes into
// the L1 cache. So only codes are read from memory, and no unpacked copy is kept.
#include "kernels/quantized/cpu/simd_gemm.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "kernels/quantized/quantized_members.h"
#include "kernels/quantized/weight_codec.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

constexpr int kSimdRows = 6;
constexpr int kMostGroupsOfChunk = kChunk / std::ranges::min(kInt4Groups);
constexpr int kHalfWordCodes = kWordCodes / 2;

// A sample's activations of one chunk in fp32. Zeros fill up the last word of codes.
struct ChunkInputs {
  // A code is masked where it lies in its half of a word, which saves a shift. So it counts
  // 16^place times, and its activation is divided by that.
  float values[kChunk];
  float group_sums[kMostGroupsOfChunk];
};
struct alignas(64) PanelSums {
  float values[kPanel];
};

// The processor does not foresee the reads of a tile, since they go through it in strides.
[[gnu::always_inline]] inline void Prefetch(const uint32_t* words, int count) {
  constexpr int kWordsOfLine = 16;
  for (int i = 0; i < count; i += kWordsOfLine) __builtin_prefetch(words + i);
}

// One group of inputs for a panel of outputs.
struct PanelGroup {
  PanelGroup(const QuantizedWeights& weights, int64_t panel, int64_t first_input)
      : first(first_input % kChunk),
        index(first / weights.group),
        words(CeilDiv(std::min<int64_t>(weights.group, weights.inputs - first_input), kWordCodes)) {
    const auto* tile = reinterpret_cast<const uint32_t*>(weights.Tile(panel, first_input / kChunk));
    codes = tile + first / kWordCodes * kPanel;
    const uint32_t* tails = tile + (kChunkWords + index) * kPanel;
    const bool is_last = panel + 1 == weights.panels() && first_input + kChunk >= weights.inputs;
    const int64_t to_next_tile = is_last ? 0 : weights.tile_bytes() / sizeof(uint32_t);
    next_codes = codes + to_next_tile;
    Prefetch(tails + to_next_tile, kPanel);
#pragma omp simd
    for (int i = 0; i < kPanel; ++i) {
      scales[i] = GroupTail{tails[i]}.scale();
      offsets[i] = GroupTail{tails[i]}.offset();
    }
  }

  int first;  // Its first input and its number, both within the chunk.
  int index;
  int words;                   // The words of an output that hold inputs.
  const uint32_t* codes;       // [word][output]
  const uint32_t* next_codes;  // Those of the next tile.
  alignas(64) float scales[kPanel];
  alignas(64) float offsets[kPanel];
};

// The loops name the compiler's vector types, since its vectorizer would not keep the sums in
// registers.
template <int kLanes>
struct Lanes {
  using Floats [[gnu::vector_size(4 * kLanes), gnu::may_alias]] = float;
  using Words [[gnu::vector_size(4 * kLanes)]] = int32_t;
};

template <int kLanes>
class PanelKernel {
 public:
  static void Multiply(const QuantizedGemm& gemm, const ChunkInputs* inputs, int64_t panel,
                       int64_t begin, int64_t end) {
    const QuantizedWeights& weights = gemm.weights;
    const int outputs = std::min<int64_t>(kPanel, weights.outputs - panel * kPanel);
    std::vector<PanelSums> totals(end - begin);
    for (int64_t first = 0; first < weights.inputs; first += weights.group) {
      AddGroup(PanelGroup(weights, panel, first), outputs, end - begin,
               inputs + first / kChunk * gemm.a.rows + begin, totals.data());
    }
    for (int64_t row = begin; row < end; ++row) {
      StoreSums(gemm, row, panel * kPanel, outputs, totals[row - begin].values);
    }
  }

 private:
  using Vector = typename Lanes<kLanes>::Floats;
  using Words = typename Lanes<kLanes>::Words;

  // With kSimdRows samples, the sums of a strip take 12 of AVX2's 16 registers.
  static constexpr int kStripVectors = 2;

  static const Vector& At(const float* values) { return *reinterpret_cast<const Vector*>(values); }

  // Calls use(input, its codes) for kVectors vectors from the output `first` on.
  template <int kVectors>
  static void ForEachCode(const PanelGroup& group, int first, const auto& use) {
    for (int64_t word = 0; word < group.words; ++word) {
#pragma GCC unroll 8
      for (int i = 0; i < kWordCodes; ++i) {
        Vector codes[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) {
          Words bits;
          std::memcpy(&bits, group.codes + word * kPanel + first + v * kLanes, sizeof(bits));
          bits = (bits >> i / kHalfWordCodes * 16) & (15 << i % kHalfWordCodes * 4);
          codes[v] = __builtin_convertvector(bits, Vector);
        }
        use(word * kWordCodes + i, codes);
      }
      Prefetch(group.next_codes + word * kPanel + first, kVectors * kLanes);
    }
  }

  // Adds scale · Σ code · activation + offset · Σ activation to kRows samples by kVectors vectors.
  // `for_each_code` works like ForEachCode.
  template <int kRows, int kVectors>
  static void Add(const PanelGroup& group, int first, const ChunkInputs* inputs, PanelSums* totals,
                  const auto& for_each_code) {
    Vector sums[kRows][kVectors] = {};
    for_each_code([&](int64_t k, const Vector* codes) {
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const float input = inputs[r].values[group.first + k];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) sums[r][v] += codes[v] * input;
      }
    });
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        const int at = first + v * kLanes;
        auto& total = *reinterpret_cast<Vector*>(totals[r].values + at);
        total += At(group.scales + at) * sums[r][v];
        total += At(group.offsets + at) * inputs[r].group_sums[group.index];
      }
    }
  }

  // For so few samples, each code goes straight into the sums.
  template <int kRows>
  static void AddFromCodes(const PanelGroup& group, int outputs, const ChunkInputs* inputs,
                           PanelSums* totals) {
    constexpr int kVectors = kRows <= 2 ? 4 : 2;
    for (int first = 0; first < outputs; first += kVectors * kLanes) {
      Add<kRows, kVectors>(group, first, inputs, totals,
                           [&](const auto& use) { ForEachCode<kVectors>(group, first, use); });
    }
  }

  static void AddFromStrips(const PanelGroup& group, int outputs, int64_t rows,
                            const ChunkInputs* inputs, PanelSums* totals) {
    for (int first = 0; first < outputs; first += kStripVectors * kLanes) {
      Vector strip[kChunk][kStripVectors];
      ForEachCode<kStripVectors>(group, first, [&](int64_t k, const Vector* codes) {
#pragma GCC unroll 2
        for (int v = 0; v < kStripVectors; ++v) strip[k][v] = codes[v];
      });
      const auto for_each_code = [&](const auto& use) {
#pragma GCC unroll 4
        for (int64_t k = 0; k < int64_t{group.words} * kWordCodes; ++k) use(k, strip[k]);
      };
      for (int64_t row = 0; row < rows; row += kSimdRows) {
        Add<kSimdRows, kStripVectors>(group, first, inputs + row, totals + row, for_each_code);
      }
    }
  }

  static void AddGroup(const PanelGroup& group, int outputs, int64_t rows,
                       const ChunkInputs* inputs, PanelSums* totals) {
    // A strip pays once it is read twice.
    int64_t row = rows < 2 * kSimdRows ? 0 : rows - rows % kSimdRows;
    if (row > 0) AddFromStrips(group, outputs, row, inputs, totals);
    for (; row + 4 <= rows; row += 4) AddFromCodes<4>(group, outputs, inputs + row, totals + row);
    for (; row + 2 <= rows; row += 2) AddFromCodes<2>(group, outputs, inputs + row, totals + row);
    if (row < rows) AddFromCodes<1>(group, outputs, inputs + row, totals + row);
  }
};

// ParallelFor would compile each width for every kind of processor if it could inline this.
[[gnu::noinline]] void MultiplyBand(const QuantizedGemm& gemm, const ChunkInputs* inputs,
                                    int64_t panel, int64_t begin, int64_t end) {
#ifdef __x86_64__
  const auto with = [&]<int kLanes>(PanelKernel<kLanes>) {
    return [&](int64_t from, int64_t to) {
      PanelKernel<kLanes>::Multiply(gemm, inputs, panel, from, to);
    };
  };
  if (BestSimd() == Simd::kAvx512) return RunAvx512(with(PanelKernel<16>()), begin, end);
  if (BestSimd() == Simd::kAvx2) return RunAvx2(with(PanelKernel<8>()), begin, end);
#endif
  PanelKernel<4>::Multiply(gemm, inputs, panel, begin, end);
}

// Widens `count` activations, and sums each of their groups in a fixed order.
template <typename T>
void WidenChunk(const T* from, int count, int group, ChunkInputs& to) {
  constexpr float kPlaces[kWordCodes] = {1, 0x1p-4, 0x1p-8, 0x1p-12, 1, 0x1p-4, 0x1p-8, 0x1p-12};
#pragma omp simd
  for (int k = 0; k < count; ++k) to.values[k] = LoadAny(from + k);
  const int end = RoundUp(count, kWordCodes);
  std::fill(to.values + count, to.values + end, 0.0F);
  for (int first = 0; first < end; first += group) {
    float sums[kWordCodes] = {};
    for (int k = first; k < std::min(first + group, end); k += kWordCodes) {
#pragma omp simd
      for (int i = 0; i < kWordCodes; ++i) {
        sums[i] += to.values[k + i];
        to.values[k + i] *= kPlaces[i];
      }
    }
    to.group_sums[first / group] = std::accumulate(sums, sums + kWordCodes, 0.0F);
  }
}

// Returns [chunk][sample].
std::unique_ptr<ChunkInputs[]> WidenInChunks(const Matrix& a, int group) {
  auto wide = std::make_unique_for_overwrite<ChunkInputs[]>(CeilDiv(a.cols, kChunk) * a.rows);
  VisitReal(a.type, [&]<typename T>() {
    ParallelFor(a.rows, a.cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t first = 0; first < a.cols; first += kChunk) {
          WidenChunk(a.At<T>(row, first), std::min<int64_t>(kChunk, a.cols - first), group,
                     wide[first / kChunk * a.rows + row]);
        }
      }
    });
  });
  return wide;
}

}  // namespace

void StoreSums(const QuantizedGemm& gemm, int64_t row, int64_t first, int64_t count,
               const float* sums) {
  VisitReal(gemm.c.type, [&]<typename T>() {
    const T* bias = static_cast<const T*>(gemm.bias);
    T* out = gemm.c.At<T>(row, first);
    const float floor = gemm.relu ? 0 : -INFINITY;
    if (bias == nullptr) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) StoreAny(out + i, sums[i]);
      return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) {
      const float value = sums[i] + LoadAny(bias + first + i);
      StoreAny(out + i, value < floor ? floor : value);
    }
  });
}

void MultiplyCodes(const QuantizedGemm& gemm) {
  const std::unique_ptr<ChunkInputs[]> inputs = WidenInChunks(gemm.a, gemm.weights.group);
  const int64_t panels = gemm.weights.panels();
  // A product takes about a sixteenth of the time that ParallelFor reckons for a value.
  const int64_t cost = kPanel * gemm.a.cols * (std::min(kSimdBand, gemm.a.rows) + 1) / 16;
  ParallelFor(CeilDiv(gemm.a.rows, kSimdBand) * panels, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / panels * kSimdBand;
      MultiplyBand(gemm, inputs.get(), task % panels, row, std::min(row + kSimdBand, gemm.a.rows));
    }
  });
}

}  // namespace shoal

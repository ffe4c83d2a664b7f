// What target attention's two fused kernels share. A thread block holds the weights in shared
// memory. A warp owns a range of queries, and walks over their histories in slabs of 16 tokens,
// whose activations pass from layer to layer in registers.
#pragma once

#include "kernels/attention/cuda/squares.cuh"
#include "kernels/attention/target_steps.h"

namespace shoal::attention {

// The sizes that a kernel computes with. Smaller layers are filled up with zeros.
template <int kDimension, int kFirstWidth, int kSecondWidth, int kBlockWarps>
struct FusedShape {
  static constexpr int kDim = kDimension;
  static constexpr int kFirst = kFirstWidth;
  static constexpr int kSecond = kSecondWidth;
  static constexpr int kWarps = kBlockWarps;
  static constexpr int kThreads = kWarps * kWarp;
};

// With one hidden layer, `second` has no data and stands for the identity.
struct FusedLayers {
  LinearTensors first;
  LinearTensors second;
  LinearTensors last;
};

template <typename Shape>
struct SharedLayers {
  SharedMatrix<Shape::kFirst, kFoldedParts * Shape::kDim> first;
  SharedMatrix<Shape::kSecond, Shape::kFirst> second;
  float first_bias[Shape::kFirst];
  float second_bias[Shape::kSecond];
  Bf16 last[Shape::kSecond];
  float last_bias;

  // The whole block calls it.
  __device__ void Fill(const FusedLayers& layers, int dim) {
    const auto group = [](const Matrix& matrix, int row, int col) {
      return row < matrix.rows && col < matrix.cols ? LoadGroup<Bf16>(matrix, row, col)
                                                    : ColumnGroup{};
    };
    ForEachGroup<Shape::kFirst, Shape::kDim>([&](int row, int col) {
      ColumnGroup parts[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (col < dim) parts[i] = group(layers.first.weights, row, i * dim + col);
      }
#pragma unroll
      for (int part = 0; part < kFoldedParts; ++part) {
        ColumnGroup folded;
#pragma unroll
        for (int j = 0; j < kColumnGroup; ++j) {
          folded[j] = Folded(part, [&](int i) { return parts[i][j]; });
        }
        StoreFloats(&first.values[row][part * Shape::kDim + col], folded);
      }
    });
    ForEachGroup<Shape::kSecond, Shape::kFirst>([&](int row, int col) {
      ColumnGroup weights = group(layers.second.weights, row, col);
#pragma unroll
      for (int j = 0; j < kColumnGroup; ++j) {
        if (layers.second.weights.data == nullptr && row == col + j) weights[j] = 1;
      }
      StoreFloats(&second.values[row][col], weights);
    });
    const int col = threadIdx.x;
    const auto value = [&](const Matrix& matrix) {
      return col < matrix.cols ? Load(matrix.At<Bf16>(0, col)) : 0;
    };
    if (col < Shape::kFirst) first_bias[col] = value(layers.first.bias);
    if (col < Shape::kSecond) second_bias[col] = value(layers.second.bias);
    if (col < Shape::kSecond) Store(&last[col], value(layers.last.weights));
    if (col == 0) last_bias = value(layers.last.bias);
    __syncthreads();
  }

 private:
  template <int kRows, int kCols, typename Visit>
  __device__ static void ForEachGroup(const Visit& visit) {
#pragma unroll 2
    for (int i = threadIdx.x * kColumnGroup; i < kRows * kCols;
         i += Shape::kThreads * kColumnGroup) {
      visit(i / kCols, i % kCols);
    }
  }
};

// An empty history has one slab without tokens, and so has every step past a warp's last query.
struct Slab {
  int32_t query;
  int32_t token;
  int32_t remaining;  // The history's tokens from `token` on.
  bool starts;        // Whether it is its history's first.

  __device__ bool ends() const { return remaining <= kSide; }
};

// Gives each warp of the grid whole queries with about the same number of slabs.
class SlabWalk {
 public:
  __device__ explicit SlabWalk(const Histories& in) : in_(in) {
    const int64_t total = CostThrough(static_cast<int32_t>(in.queries.rows) - 1);
    const int64_t share = CeilDiv(total, ThreadCount() / kWarp);
    begin_ = QueriesWithin(ThreadIndex() / kWarp * share);
    end_ = QueriesWithin((ThreadIndex() / kWarp + 1) * share);
  }

  __device__ Slab First() const { return FirstOf(begin_); }
  __device__ Slab After(const Slab& slab) const {
    if (slab.ends()) return FirstOf(slab.query + 1);
    return {slab.query, slab.token + kSide, slab.remaining - kSide, false};
  }
  __device__ bool Owns(const Slab& slab) const { return slab.query < end_; }

 private:
  __device__ Slab FirstOf(int32_t query) const {
    const History history = query < end_ ? HistoryOf(in_, query) : History{};
    return {query, history.first_token, history.length, true};
  }
  // In tokens. A history wastes half a slab on average, and its start and end cost as much again.
  __device__ int64_t CostThrough(int32_t query) const {
    const History history = HistoryOf(in_, query);
    return history.first_pair + history.length + (query + int64_t{1}) * kSide;
  }
  // How many of the first queries cost no more than `cost` together. Each lane tries one count.
  __device__ int32_t QueriesWithin(int64_t cost) const {
    int64_t count = 0;
    for (int64_t step = in_.queries.rows + 1; step > 1;) {
      step = CeilDiv(step, kWarp);
      const int64_t tried = count + (threadIdx.x % kWarp + 1) * step;
      const bool fits = tried <= in_.queries.rows && CostThrough(tried - 1) <= cost;
      count += __popc(__ballot_sync(kWholeWarp, fits)) * step;
    }
    return static_cast<int32_t>(count);
  }

  const Histories& in_;
  int32_t begin_;
  int32_t end_;
};

// What a slab reads from global memory. A slab without tokens is all zeros.
template <int kDim>
struct SlabInputs {
  SharedMatrix<kSide, kDim> tokens;
  Bf16 query[kDim];
  Bf16 grad_output[kDim];

  __device__ __forceinline__ void StartCopy(const Histories& in, const Matrix* grads,
                                            const Slab& slab) {
    constexpr int kLanesPerRow = kDim / kColumnGroup;
    const int row = threadIdx.x % kWarp / kLanesPerRow;
    const int col = threadIdx.x % kLanesPerRow * kColumnGroup;
    const auto copy = [&](Bf16* to, const Matrix& matrix, int from_row, bool wanted) {
      const bool inside = wanted && col < in.queries.cols;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedOffset(to + col)),
                   "l"(inside ? matrix.At<Bf16>(from_row, col) : in.queries.data),
                   "r"(inside ? 16 : 0)
                   : "memory");
    };
#pragma unroll
    for (int top = 0; top < kSide; top += kWarp / kLanesPerRow) {
      copy(tokens.values[top + row], in.tokens, slab.token + top + row, top + row < slab.remaining);
    }
    if (row == 0) copy(query, in.queries, slab.query, slab.remaining > 0);
    if (row == 1 && grads != nullptr) copy(grad_output, *grads, slab.query, slab.remaining > 0);
  }
  __device__ static void AwaitCopies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
  }
};

template <typename Shape>
struct SlabMemory {
  SlabInputs<Shape::kDim> inputs[2];  // The next slab's are copied while one is computed.
  // The first layer's bias plus its product with the query, which a whole history shares.
  float query_sums[Shape::kFirst];
};

template <typename Shape>
struct SlabLayers {
  Square first[Shape::kFirst / kSide];
  Square second[Shape::kSecond / kSide];
  float scores[2];  // Of the lane's two rows; zero past the history's end.

  __device__ __forceinline__ SlabLayers(const SharedLayers<Shape>& layers, const Slab& slab,
                                        const SlabInputs<Shape::kDim>& in, float* query_sums) {
    constexpr int kFirstSquares = Shape::kFirst / kSide;
    constexpr int kSecondSquares = Shape::kSecond / kSide;
    SquareSums sums[kFirstSquares];
    const auto add = [&](const Square& left, int part, int k) {
#pragma unroll
      for (int n = 0; n < kFirstSquares; ++n) {
        sums[n].Add(left, layers.first.RightTransposed(n * kSide, part * Shape::kDim + k));
      }
    };
    if (slab.starts) {
      Start(layers.first_bias, sums);
#pragma unroll
      for (int k = 0; k < Shape::kDim; k += kSide) add(RepeatRow(in.query + k), kQueryPart, k);
#pragma unroll
      for (int n = 0; n < 2 * kFirstSquares; ++n) {
        auto* to = reinterpret_cast<float2*>(query_sums + 8 * n + PairCol(0));
        if (PairRow(0) == 0) *to = sums[n / 2].pair(n % 2 * 2);
      }
      __syncwarp();
    }
    Start(query_sums, sums);
#pragma unroll
    for (int k = 0; k < Shape::kDim; k += kSide) {
      const Square tokens = in.tokens.Left(0, k);
      add(tokens, kTokenPart, k);
      add(tokens * RepeatRow(in.query + k), kProductPart, k);
    }
#pragma unroll
    for (int n = 0; n < kFirstSquares; ++n) first[n] = sums[n].Relu();

    SquareSums second_sums[kSecondSquares];
    Start(layers.second_bias, second_sums);
#pragma unroll
    for (int k = 0; k < kFirstSquares; ++k) {
#pragma unroll
      for (int n = 0; n < kSecondSquares; ++n) {
        second_sums[n].Add(first[k], layers.second.RightTransposed(n * kSide, k * kSide));
      }
    }
    SquareSums dots;
#pragma unroll
    for (int n = 0; n < kSecondSquares; ++n) {
      second[n] = second_sums[n].Relu();
      dots.AddDots(second[n], layers.last + n * kSide);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      scores[i] = PairRow(i) < slab.remaining ? dots.pair(i).x + layers.last_bias : 0;
    }
  }

 private:
  template <int kSquares>
  __device__ __forceinline__ static void Start(const float* bias, SquareSums (&sums)[kSquares]) {
#pragma unroll
    for (int i = 0; i < 4 * kSquares; ++i) {
      const float* from = bias + i / 4 * kSide + PairCol(i % 4);
      sums[i / 4].set_pair(i % 4, *reinterpret_cast<const float2*>(from));
    }
  }
};

__device__ inline void StorePair(Bf16* to, float2 pair, bool add) {
  StoreOrAdd(to, Floats<2>{{pair.x, pair.y}}, add);
}

template <typename Memory>
__device__ Memory& DynamicSharedMemory() {
  extern __shared__ uint4 dynamic_memory[];
  return *reinterpret_cast<Memory*>(dynamic_memory);
}

}  // namespace shoal::attention

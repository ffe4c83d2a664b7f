// Target attention's fused backward kernel. A block works in rounds. First each warp takes one
// slab: it computes the layers again, writes the tokens' gradients, and leaves the operands of the
// weights' gradients in shared memory. Then each warp adds all those slabs to its own squares of
// the block's sums. A second kernel adds up the blocks in order, so a run repeats bit for bit.
#pragma once

#include "kernels/attention/cuda/target_slabs.cuh"

namespace shoal::attention {

// One block's share of the weights' gradients. A bias's follows its row of weights.
template <typename Shape>
struct BlockGradients {
  float first[Shape::kFirst][kFoldedParts * Shape::kDim + kColumnGroup];
  float second[Shape::kSecond][Shape::kFirst + kColumnGroup];
  float last[1][Shape::kSecond + kColumnGroup];
};

template <typename Shape>
struct BackwardMemory {
  struct Warp : SlabMemory<Shape> {
    SharedMatrix<kSide, Shape::kFirst> first;
    SharedMatrix<kSide, Shape::kFirst> grad_first;  // This and the next are before their ReLUs.
    SharedMatrix<kSide, Shape::kSecond> grad_second;
  };
  SharedLayers<Shape> layers;
  Warp warps[Shape::kWarps];
};

// A warp's part of grad_yᵀ · [x, 1], where x has kParts of kCols columns. A job is the same 16
// columns of each part, in one or two squares of rows. Sums too many to stay in registers go
// through the block's gradients in every round.
template <int kRows, int kCols, int kParts, int kWarps>
class WeightSums {
 public:
  using Result = float[kRows][kParts * kCols + kColumnGroup];

  // For a warp's slab, `grad_y(slab, row)` gives a left operand, and `x(slab, col, parts)` the
  // right ones.
  template <typename GradY, typename X>
  __device__ __forceinline__ void AddRound(const GradY& grad_y, const X& x, bool first_round,
                                           Result& result) {
    constexpr uint32_t kOnes = 0x3f803f80;
#pragma unroll(kResident ? kJobs : 1)
    for (int job = 0; job < kJobs; ++job) {
      Job& sums = jobs_[kResident ? job : 0];
      if constexpr (!kResident) {
        sums = {};
        if (!first_round) Move</*kStore=*/false>(job, sums, result);
      }
#pragma unroll(kResident ? kWarps : 2)
      for (int slab = 0; slab < kWarps; ++slab) {
        Square parts[kParts];
        x(slab, Left(job), parts);
#pragma unroll
        for (int m = 0; m < kHeight; ++m) {
          const Square left = grad_y(slab, Top(job) + m * kSide);
#pragma unroll
          for (int part = 0; part < kParts; ++part) sums.weights[m][part].Add(left, parts[part]);
          sums.bias[m].Add(left, {{kOnes, kOnes, kOnes, kOnes}});
        }
      }
      if constexpr (!kResident) Move</*kStore=*/true>(job, sums, result);
    }
  }

  __device__ __forceinline__ void Finish(Result& result) {
#pragma unroll
    for (int job = 0; job < (kResident ? kJobs : 0); ++job) Move<true>(job, jobs_[job], result);
  }

 private:
  static constexpr int kSquares = kRows / kSide * (kCols / kSide) / kWarps;
  static constexpr int kHeight = kSquares % 2 == 0 ? 2 : 1;
  static constexpr int kJobs = kSquares / kHeight;
  static constexpr bool kResident = kSquares <= 2;
  static_assert(kSquares * kWarps * kSide * kSide == kRows * kCols);

  struct Job {
    SquareSums weights[kHeight][kParts];
    SquareSums bias[kHeight];
  };

  __device__ static unsigned Index(int job) { return job * kWarps + threadIdx.x / kWarp; }
  __device__ static int Top(int job) { return Index(job) / (kCols / kSide) * kHeight * kSide; }
  __device__ static int Left(int job) { return Index(job) % (kCols / kSide) * kSide; }

  template <bool kStore>
  __device__ __forceinline__ static void Move(int job, Job& sums, Result& result) {
    const auto move = [&](SquareSums& square, int i, int top, int left) {
      auto* pair = reinterpret_cast<float2*>(&result[top + PairRow(i)][left + PairCol(i)]);
      if constexpr (kStore) *pair = square.pair(i);
      if constexpr (!kStore) square.set_pair(i, *pair);
    };
#pragma unroll
    for (int m = 0; m < kHeight; ++m) {
      const int top = Top(job) + m * kSide;
#pragma unroll
      for (int i = 0; i < 4 * kParts; ++i) {
        move(sums.weights[m][i / 4], i % 4, top, i / 4 * kCols + Left(job));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (Left(job) == 0) move(sums.bias[m], i, top, kParts * kCols);
      }
    }
  }

  Job jobs_[kResident ? kJobs : 1];
};

// A warp's work on its own slabs, with the sums that outlast one.
template <typename Shape>
struct SlabGradients {
  static constexpr int kDim = Shape::kDim;
  static constexpr int kFirstSquares = Shape::kFirst / kSide;

  ColumnSums<kDim> grad_query;
  ColumnSums<Shape::kSecond> grad_last;
  float grad_last_bias = 0;

  // Goes back to the first layer's sums.
  __device__ __forceinline__ void ChainLayers(const SharedLayers<Shape>& layers,
                                              const SlabInputs<kDim>& in,
                                              const SlabLayers<Shape>& values,
                                              typename BackwardMemory<Shape>::Warp& own,
                                              Square (&grad_first)[kFirstSquares]) {
    SquareSums grad_scores;
#pragma unroll
    for (int k = 0; k < kDim; k += kSide) {
      grad_scores.AddDots(in.tokens.Left(0, k), in.grad_output + k);
    }
    grad_last_bias += grad_scores.pair(0).x + grad_scores.pair(1).x;

    Square grad_second[Shape::kSecond / kSide];
#pragma unroll
    for (int k = 0; k < Shape::kSecond; k += kSide) {
      const Square& second = values.second[k / kSide];
      const Square last = RepeatRow(layers.last + k);
      SquareSums spread;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float grad = grad_scores.pair(i % 2).x;
        const float2 weights = Widen(last.pairs[i]);
        spread.set_pair(i, {grad * weights.x, grad * weights.y});
        grad_last.Add(k, i, {grad, grad}, Widen(second.pairs[i]));
      }
      grad_second[k / kSide] = spread.ChainRelu(second);
      own.grad_second.Put(k, grad_second[k / kSide]);
    }
#pragma unroll
    for (int n = 0; n < kFirstSquares; ++n) {
      SquareSums sums;
#pragma unroll
      for (int k = 0; k < Shape::kSecond; k += kSide) {
        sums.Add(grad_second[k / kSide], layers.second.Right(k, n * kSide));
      }
      grad_first[n] = sums.ChainRelu(values.first[n]);
      own.first.Put(n * kSide, values.first[n]);
      own.grad_first.Put(n * kSide, grad_first[n]);
    }
  }

  // Goes on to the tokens and the query.
  __device__ __forceinline__ void ChainInputs(const SharedLayers<Shape>& layers, const Slab& slab,
                                              const SlabInputs<kDim>& in, const float (&scores)[2],
                                              const Square (&grad_first)[kFirstSquares],
                                              const HistoryGradients& grads) {
    Bf16* const rows[2] = {grads.tokens.At<Bf16>(slab.token + PairRow(0)),
                           grads.tokens.At<Bf16>(slab.token + PairRow(1))};
#pragma unroll
    for (int col = 0; col < kDim; col += kSide) {
      SquareSums parts[kFoldedParts];
#pragma unroll
      for (int k = 0; k < kFirstSquares; ++k) {
#pragma unroll
        for (int part = 0; part < kFoldedParts; ++part) {
          parts[part].Add(grad_first[k], layers.first.Right(k * kSide, part * kDim + col));
        }
      }
      const Square tokens = in.tokens.Left(0, col);
      const Square query = RepeatRow(in.query + col);
      const Square grad_output = RepeatRow(in.grad_output + col);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 product = parts[kProductPart].pair(i);
        grad_query.Add(col, i, parts[kQueryPart].pair(i), {1, 1});
        grad_query.Add(col, i, product, Widen(tokens.pairs[i]));

        const float2 direct = parts[kTokenPart].pair(i);
        const float2 q = Widen(query.pairs[i]);
        const float2 g = Widen(grad_output.pairs[i]);
        const float2 sum = {direct.x + product.x * q.x + scores[i % 2] * g.x,
                            direct.y + product.y * q.y + scores[i % 2] * g.y};
        if (PairRow(i) < slab.remaining && col + i / 2 * 8 < grads.tokens.cols) {
          StorePair(rows[i % 2] + col + PairCol(i), sum, grads.add_to_tokens);
        }
      }
    }
  }
};

__device__ inline void ZeroRowsPastTokens(const Histories& in, const Matrix& grad_tokens) {
  const int64_t first = in.offsets[in.queries.rows];
  constexpr int kLanes = 16;  // Enough for the largest dim.
  const int col = threadIdx.x % kLanes * kColumnGroup;
  if (col >= grad_tokens.cols) return;
  for (int64_t row = first + ThreadIndex() / kLanes; row < grad_tokens.rows;
       row += ThreadCount() / kLanes) {
    StoreGroup<Bf16>(grad_tokens, row, col, {});
  }
}

template <typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, 1)
    TargetBackwardKernel(const __grid_constant__ Histories in,
                         const __grid_constant__ FusedLayers layers,
                         const __grid_constant__ HistoryGradients grads,
                         BlockGradients<Shape>* by_block) {
  auto& memory = DynamicSharedMemory<BackwardMemory<Shape>>();
  auto& own = memory.warps[threadIdx.x / kWarp];
  BlockGradients<Shape>& result = by_block[blockIdx.x];
  const SlabWalk walk(in);
  Slab slab = walk.First();
  own.inputs[0].StartCopy(in, &grads.output, slab);
  memory.layers.Fill(layers, in.queries.cols);
  if (!grads.add_to_tokens) ZeroRowsPastTokens(in, grads.tokens);

  SlabGradients<Shape> sums;
  WeightSums<Shape::kFirst, Shape::kDim, kFoldedParts, Shape::kWarps> first_sums;
  WeightSums<Shape::kSecond, Shape::kFirst, 1, Shape::kWarps> second_sums;
  for (int round = 0; round == 0 || __syncthreads_or(walk.Owns(slab)); ++round) {
    const auto& inputs = own.inputs[round % 2];
    const Slab next = walk.After(slab);
    inputs.AwaitCopies();
    own.inputs[1 - round % 2].StartCopy(in, &grads.output, next);

    const SlabLayers<Shape> values(memory.layers, slab, inputs, own.query_sums);
    Square grad_first[Shape::kFirst / kSide];
    sums.ChainLayers(memory.layers, inputs, values, own, grad_first);
    sums.ChainInputs(memory.layers, slab, inputs, values.scores, grad_first, grads);
    if (slab.ends() && walk.Owns(slab)) {
      sums.grad_query.Finish([&](int col, float2 pair) {
        if (col >= in.queries.cols) return;
        StorePair(grads.queries.At<Bf16>(slab.query, col), pair, grads.add_to_queries);
      });
    }
    slab = next;
    __syncthreads();

    first_sums.AddRound(
        [&](int warp, int row) { return memory.warps[warp].grad_first.LeftTransposed(0, row); },
        [&](int warp, int col, Square* parts) {
          const auto& other = memory.warps[warp].inputs[round % 2];
          parts[kQueryPart] = RepeatRowOnRight(other.query + col);
          parts[kTokenPart] = other.tokens.Right(0, col);
          parts[kProductPart] = parts[kQueryPart] * parts[kTokenPart];
        },
        round == 0, result.first);
    second_sums.AddRound(
        [&](int warp, int row) { return memory.warps[warp].grad_second.LeftTransposed(0, row); },
        [&](int warp, int col, Square* x) { *x = memory.warps[warp].first.Right(0, col); },
        round == 0, result.second);
  }
  own.inputs[0].AwaitCopies();
  first_sums.Finish(result.first);
  second_sums.Finish(result.second);

  // The warps join their sums for the last layer in memory that is free by now.
  const auto last_sums = [&](int warp) { return reinterpret_cast<float*>(&memory.warps[warp]); };
  float* const own_sums = last_sums(threadIdx.x / kWarp);
  sums.grad_last.Finish(
      [&](int col, float2 pair) { *reinterpret_cast<float2*>(own_sums + col) = pair; });
  const float bias = GroupSum<kWarp>(PairCol(0) == 0 ? sums.grad_last_bias : 0);
  if (threadIdx.x % kWarp == 0) own_sums[Shape::kSecond] = bias;
  __syncthreads();
  for (int col = threadIdx.x; col <= Shape::kSecond; col += Shape::kThreads) {
    float sum = 0;
    for (int warp = 0; warp < Shape::kWarps; ++warp) sum += last_sums(warp)[col];
    result.last[0][col] = sum;
  }
}

// Where a layer's gradients lie in each block's, which are `block_floats` apart.
struct LayerSums {
  const float* first_block;
  int rows;
  int cols;       // Of the weights.
  int part_cols;  // Of each folded part; 0 unless the layer is the first.
  LinearTensors result;
};
struct BlockSums {
  LayerSums layers[3];
  int64_t block_floats;
  int blocks;
  int dim;
};
inline constexpr int kLanesPerSum = 4;

// blockIdx.y is the layer. A few lanes share one element of its weights or of its bias.
static __global__ void __launch_bounds__(kBlock)
    SumBlocksKernel(const __grid_constant__ BlockSums op) {
  const LayerSums& layer = op.layers[blockIdx.y];
  const Matrix& weights = layer.result.weights;
  const auto index = static_cast<int>(ThreadIndex() / kLanesPerSum);
  const auto cols = static_cast<int>(weights.cols);
  const int row = index / (cols + 1);
  const int col = index % (cols + 1);
  if (row >= weights.rows) return;
  const auto read = [&](int at) {
    const float* from = layer.first_block + row * (layer.cols + kColumnGroup) + at;
    float sum = 0;
#pragma unroll 16
    for (int block = threadIdx.x % kLanesPerSum; block < op.blocks; block += kLanesPerSum) {
      sum += from[block * op.block_floats];
    }
    return GroupSum<kLanesPerSum>(sum);
  };
  float value = 0;
  if (row < layer.rows && layer.part_cols > 0 && col < cols) {
    value = Unfolded(col / op.dim,
                     [&](int part) { return read(part * layer.part_cols + col % op.dim); });
  } else if (row < layer.rows) {
    value = read(col < cols ? col : layer.cols);
  }
  if (threadIdx.x % kLanesPerSum != 0) return;
  *(col < cols ? weights.At<float>(row, col) : layer.result.bias.At<float>(0, row)) = value;
}

}  // namespace shoal::attention

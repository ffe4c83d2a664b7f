// bf16 with a dim that is a multiple of 8 runs on tensor cores; the rest has a thread per result.
//
// In mma.m16n8k16, lane 4g + t holds rows g and g + 8 of A and C, and column g of B. A product does
// not care in which order its summed index runs, nor in which order its columns stand, so both are
// chosen to make each lane's share 16 contiguous bytes. Fragments then come straight from global
// memory, and no shared memory is needed.
#include "kernels/dense/dot_interaction.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

constexpr int kTile = 32;  // Vectors per side of a warp's tile.
constexpr int kBackwardCols = 64;
constexpr int kMmaBlock = 128;

struct alignas(16) Octet {
  uint32_t pairs[4];
};

// Eight values of one vector of a sample, or zeros outside it. What is read only once leaves the L2
// cache first, which keeps there the vectors that the lookup has just written.
template <bool kOnce = false>
__device__ Octet LoadOctet(const DotShape& shape, const Bf16* sample, int vector, int col) {
  if (vector >= shape.vectors || col >= shape.dim) return {};
  const auto* from = reinterpret_cast<const uint4*>(sample + vector * shape.dim + col);
  return std::bit_cast<Octet>(kOnce ? __ldcs(from) : *from);
}

// A warp's loads come in several rounds, of which only the first then waits for memory.
__device__ void PrefetchByWarp(const Bf16* values, int count) {
  constexpr int kLine = 128 / sizeof(Bf16);
  for (int i = threadIdx.x % kWarp * kLine; i < count; i += kWarp * kLine) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(values + i));
  }
}

__device__ void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The products of vectors [top, top + 32) with [left, left + 32). A tile on the diagonal has only
// one set of vectors to load, and so has registers for more of their columns at once.
template <bool kDiagonal>
__device__ __forceinline__ void ForwardTile(const DotShape& shape, const Bf16* sample, int top,
                                            int left, Bf16* output) {
  constexpr int kRounds = kDiagonal ? 4 : 1;
  const int g = threadIdx.x % kWarp / 4;
  const int t = threadIdx.x % 4;
  float dots[2][4][4] = {};
#pragma unroll 1
  for (int first = 0; first < shape.dim; first += 32 * kRounds) {
    Octet rows[kRounds][4];
    Octet cols[kRounds][4];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int col = first + 32 * round + 8 * t;
      for (int i = 0; i < 4; ++i) {
        rows[round][i] = LoadOctet<kDiagonal>(shape, sample, top + 8 * i + g, col);
        cols[round][i] =
            kDiagonal ? rows[round][i] : LoadOctet(shape, sample, left + 8 * i + g, col);
      }
    }
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (first + 32 * round >= shape.dim) break;
      for (int k = 0; k < 4; k += 2) {
        for (int m = 0; m < 2; ++m) {
          const Octet* two = &rows[round][2 * m];
          const uint32_t a[4] = {two[0].pairs[k], two[1].pairs[k], two[0].pairs[k + 1],
                                 two[1].pairs[k + 1]};
          for (int n = kDiagonal ? 2 * m : 0; n < 4; ++n) {
            Mma(dots[m][n], a, cols[round][n].pairs[k], cols[round][n].pairs[k + 1]);
          }
        }
      }
    }
  }
#pragma unroll
  for (int m = 0; m < 2; ++m) {
#pragma unroll
    for (int n = kDiagonal ? 2 * m : 0; n < 4; ++n) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const int i = top + 16 * m + 8 * (c / 2) + g;
        const int j = left + 8 * n + 2 * t + c % 2;
        if (i < j && j < shape.vectors) Store(output + shape.PairColumn(i, j), dots[m][n][c]);
      }
    }
  }
}

// A warp owns one sample.
__global__ void __launch_bounds__(kMmaBlock, 4) ForwardMmaKernel(DotForward op) {
  TakeTurn();
  const int64_t row = ThreadIndex() / kWarp;
  if (row >= op.input.rows) return;
  const Bf16* sample = op.input.At<Bf16>(row);
  Bf16* output = op.output.At<Bf16>(row);
  if (op.shape.vectors > kTile) PrefetchByWarp(sample, op.shape.vectors * op.shape.dim);
  for (int top = 0; top < op.shape.vectors; top += kTile) {
    for (int left = top + kTile; left < op.shape.vectors; left += kTile) {
      ForwardTile<false>(op.shape, sample, top, left, output);
    }
    ForwardTile<true>(op.shape, sample, top, top, output);  // The last to read these vectors.
  }
  for (int col = threadIdx.x % kWarp * 8; col < op.shape.kept; col += kWarp * 8) {
    *reinterpret_cast<Octet*>(output + col) = LoadOctet(op.shape, sample, 0, col);
  }
}

// Entry (i, j) of the symmetric matrix of pair gradients, whose diagonal is zero.
__device__ uint32_t PairGradient(const DotShape& shape, const Bf16* grad_output, int i, int j) {
  if (i == j || max(i, j) >= shape.vectors) return 0;
  return grad_output[shape.PairColumn(min(i, j), max(i, j))].bits;
}

// The pair gradients of vectors [top, top + 32) with [left, left + 32), as 2 by 2 operands A.
struct PairTile {
  __device__ __forceinline__ void Load(const DotShape& shape, const Bf16* grad_output, int top,
                                       int left) {
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      for (int r = 0; r < 4; ++r) {
        const int i = top + 16 * (part / 2) + 8 * (r % 2) + threadIdx.x % kWarp / 4;
        const int j = left + 16 * (part % 2) + 8 * (r / 2) + 2 * (threadIdx.x % 4);
        const uint32_t second = PairGradient(shape, grad_output, i, j + 1);
        parts[part / 2][part % 2][r] = PairGradient(shape, grad_output, i, j) | second << 16;
      }
    }
  }

  uint32_t parts[2][2][4];
};

// 32 vectors by kBackwardCols columns of a sample, as operands B. Column n of product p stands for
// column p of octet n / 2 + 4 * (n % 2), so that a store fills whole sectors.
struct VectorTile {
  __device__ __forceinline__ void Load(const DotShape& shape, const Bf16* sample, int first,
                                       int first_col) {
    const int g = threadIdx.x % kWarp / 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      octets[i] = LoadOctet(shape, sample, first + 8 * (i / 2) + 2 * (threadIdx.x % 4) + i % 2,
                            first_col + 8 * (g / 2 + 4 * (g % 2)));
    }
  }
  // Adds its product with 16 rows of pair gradients.
  __device__ __forceinline__ void AddTo(float (&sums)[8][4], const uint32_t (&pairs)[2][4]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Octet* four = octets + 4 * half;
#pragma unroll
      for (int p = 0; p < 8; ++p) {
        const unsigned halves = p % 2 ? 0x7632 : 0x5410;
        Mma(sums[p], pairs[half], __byte_perm(four[0].pairs[p / 2], four[1].pairs[p / 2], halves),
            __byte_perm(four[2].pairs[p / 2], four[3].pairs[p / 2], halves));
      }
    }
  }

  Octet octets[8];
};

// Stores the gradient of 16 vectors by kBackwardCols columns.
__device__ __forceinline__ void StoreGradient(const DotBackward& op, int64_t row, int top,
                                              int first_col, const float (&sums)[8][4]) {
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const int vector = top + 8 * (c / 2) + threadIdx.x % kWarp / 4;
    const int col = first_col + 8 * (threadIdx.x % 4 + 4 * (c % 2));
    if (vector >= op.shape.vectors || col >= op.shape.dim) continue;
    Floats<8> grad;
    for (int p = 0; p < 8; ++p) grad[p] = sums[p][c];
    if (c < 2 && vector == 0 && op.shape.kept > 0) {
      const Floats<8> kept = LoadFloats<8>(op.grad_output.At<Bf16>(row, col));
      for (int p = 0; p < 8; ++p) grad[p] += kept[p];
    }
    StoreFloats(op.grad_input.At<Bf16>(row, vector * op.shape.dim + col), grad);
  }
}

// grad_input = pair gradients × input, for at most kTile vectors. A warp owns one sample, and so
// gathers its pair gradients only once.
__global__ void __launch_bounds__(kMmaBlock, 4) BackwardOneTileKernel(DotBackward op) {
  TakeTurn();
  const int64_t row = ThreadIndex() / kWarp;
  if (row >= op.input.rows) return;
  const Bf16* sample = op.input.At<Bf16>(row);
  PrefetchByWarp(sample, op.shape.vectors * op.shape.dim);
  VectorTile vectors;
  vectors.Load(op.shape, sample, 0, 0);
  PairTile pairs;
  pairs.Load(op.shape, op.grad_output.At<Bf16>(row), 0, 0);
#pragma unroll 1
  for (int first_col = 0; first_col < op.shape.dim; first_col += kBackwardCols) {
#pragma unroll
    for (int m = 0; m < 2; ++m) {
      float sums[8][4] = {};
      vectors.AddTo(sums, pairs.parts[m]);
      if (m == 1) vectors.Load(op.shape, sample, 0, first_col + kBackwardCols);
      StoreGradient(op, row, 16 * m, first_col, sums);
    }
  }
}

// The same for any number of vectors. A warp owns kTile of them by kBackwardCols columns.
__global__ void __launch_bounds__(kMmaBlock, 3)
    BackwardMmaKernel(DotBackward op, unsigned col_tiles, unsigned tiles) {
  TakeTurn();
  const unsigned warp = ThreadIndex() / kWarp;
  const int64_t row = warp / tiles;
  if (row >= op.input.rows) return;
  const int first_col = warp % tiles % col_tiles * kBackwardCols;
  const int top = warp % tiles / col_tiles * kTile;
  const Bf16* sample = op.input.At<Bf16>(row);
  const Bf16* grad_output = op.grad_output.At<Bf16>(row);
  if (warp % tiles == 0) {
    PrefetchByWarp(grad_output, op.grad_output.cols);
    PrefetchByWarp(sample, op.shape.vectors * op.shape.dim);
  }
  float sums[2][8][4] = {};
#pragma unroll 1
  for (int first = 0; first < op.shape.vectors; first += kTile) {
    VectorTile vectors;
    vectors.Load(op.shape, sample, first, first_col);
    PairTile pairs;
    pairs.Load(op.shape, grad_output, top, first);
#pragma unroll
    for (int m = 0; m < 2; ++m) vectors.AddTo(sums[m], pairs.parts[m]);
  }
#pragma unroll
  for (int m = 0; m < 2; ++m) StoreGradient(op, row, top + 16 * m, first_col, sums[m]);
}

// A block owns one sample.
template <typename T>
__global__ void ForwardPlainKernel(DotForward op) {
  const DotShape& shape = op.shape;
  const T* sample = op.input.At<T>(blockIdx.x);
  T* output = op.output.At<T>(blockIdx.x);
  for (int col = threadIdx.x; col < shape.kept; col += blockDim.x) output[col] = sample[col];
  for (int pair = threadIdx.x; pair < shape.vectors * shape.vectors; pair += blockDim.x) {
    const int i = pair / shape.vectors;
    const int j = pair % shape.vectors;
    if (i >= j) continue;
    float dot = 0;
    for (int k = 0; k < shape.dim; ++k) {
      dot += Load(sample + i * shape.dim + k) * Load(sample + j * shape.dim + k);
    }
    Store(output + shape.PairColumn(i, j), dot);
  }
}

template <typename T>
__global__ void BackwardPlainKernel(DotBackward op) {
  const DotShape& shape = op.shape;
  const T* sample = op.input.At<T>(blockIdx.x);
  const T* grad_output = op.grad_output.At<T>(blockIdx.x);
  for (int col = threadIdx.x; col < shape.vectors * shape.dim; col += blockDim.x) {
    const int i = col / shape.dim;
    float sum = col < shape.kept ? Load(grad_output + col) : 0;
    for (int j = 0; j < shape.vectors; ++j) {
      if (j == i) continue;
      sum += Load(grad_output + shape.PairColumn(min(i, j), max(i, j))) *
             Load(sample + j * shape.dim + col % shape.dim);
    }
    Store(op.grad_input.At<T>(blockIdx.x, col), sum);
  }
}

EarlyLaunch WarpsFor(int64_t warps) { return {dim3(CeilDiv(warps * kWarp, kMmaBlock)), kMmaBlock}; }

bool FitsTensorCores(const DotShape& shape, const Matrix& input) {
  return input.type == DType::kBf16 && shape.dim % 8 == 0;
}

}  // namespace

void DotForward::RunOnCuda(CudaQueue& queue) const {
  if (FitsTensorCores(shape, input)) {
    return LaunchEarly(queue, "DotForward", ForwardMmaKernel, WarpsFor(input.rows), *this);
  }
  VisitType(input.type, [&]<typename T>() {
    LaunchKernel(queue, "DotForward", ForwardPlainKernel<T>, input.rows, kBlock, *this);
  });
}

void DotBackward::RunOnCuda(CudaQueue& queue) const {
  if (FitsTensorCores(shape, input)) {
    if (shape.vectors <= kTile) {
      return LaunchEarly(queue, "DotBackward", BackwardOneTileKernel, WarpsFor(input.rows), *this);
    }
    const unsigned col_tiles = CeilDiv(shape.dim, kBackwardCols);
    const unsigned tiles = col_tiles * CeilDiv(shape.vectors, kTile);
    return LaunchEarly(queue, "DotBackward", BackwardMmaKernel, WarpsFor(input.rows * tiles), *this,
                       col_tiles, tiles);
  }
  VisitType(input.type, [&]<typename T>() {
    LaunchKernel(queue, "DotBackward", BackwardPlainKernel<T>, input.rows, kBlock, *this);
  });
}

}  // namespace shoal

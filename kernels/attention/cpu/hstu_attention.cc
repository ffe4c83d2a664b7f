// A thread owns a tile, and each SIMD lane one of its rows. So the own rows, the scores and the
// sums are held transposed, and no head size leaves a lane idle.
#include <span>
#include <vector>

#include "kernels/attention/passes.h"
#include "kernels/runtime/cpu/parallel.h"
#include "kernels/runtime/simd_exp.h"

namespace shoal {
namespace attention {
namespace {

constexpr int kLanes = 32;  // The rows of a tile, and of a block.
// A product works on so many rows, whose sums take 12 of AVX2's 16 registers.
constexpr int kRowsAtOnce = 3;
constexpr int kPaddedRows = RoundUp(kLanes, kRowsAtOnce);

// A left operand, which may be transposed.
struct Strided {
  const float* data;
  int64_t row_stride;
  int64_t col_stride;
};

// sums[rows][kLanes] += left[rows][depth] · right[depth][kLanes], with `rows` rounded up to
// kRowsAtOnce. The product is summed apart, which keeps the error of a long walk small.
inline void AddLaneProduct(const Strided& left, const float* right, int rows, int depth,
                           float* sums) {
  for (int64_t top = 0; top < rows; top += kRowsAtOnce) {
    float part[kRowsAtOnce][kLanes] = {};
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 3
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const float factor = left.data[(top + i) * left.row_stride + k * left.col_stride];
#pragma omp simd
        for (int lane = 0; lane < kLanes; ++lane)
          part[i][lane] += factor * right[k * kLanes + lane];
      }
    }
    for (int i = 0; i < kRowsAtOnce; ++i) {
      for (int lane = 0; lane < kLanes; ++lane) sums[(top + i) * kLanes + lane] += part[i][lane];
    }
  }
}

template <PassKind kKind, typename T>
class TileWorker {
 public:
  TileWorker(const Pass& pass, const Tile& tile, int head)
      : pass_(pass),
        tile_(tile),
        walk_(tile),
        col_(int64_t{head} * pass.dim),
        width_(RoundUp(pass.dim, kRowsAtOnce)),
        buffers_(kBuffers * width_ * kPaddedRows) {}

  void Run() {
    for (int i = 0; i < OwnMatrices(kKind); ++i) {
      Read(pass_.own[i], walk_.top, 1, kLanes, buffer(kOwn + i));
    }
    for (int step = 0; step < walk_.steps; ++step) AddBlock(walk_.BlockTop(step));
    if (SumsWeighted(kKind)) Write(buffer(kWeighted), pass_.weighted);
    if (SumsGradient(kKind)) Write(buffer(kGradient), pass_.gradient);
  }

 private:
  enum { kOwn = 0, kOther = 2, kWeighted = 4, kGradient, kBuffers };

  float* buffer(int index) { return buffers_.data() + index * width_ * kPaddedRows; }
  int RowsFrom(int top) const { return std::min(kLanes, tile_.length - top); }

  void Read(const Matrix& matrix, int top, int64_t row_stride, int64_t col_stride, float* to) {
    for (int row = 0; row < RowsFrom(top); ++row) {
      const T* from = matrix.At<T>(tile_.first + top + row, col_);
      for (int k = 0; k < pass_.dim; ++k) to[row * row_stride + k * col_stride] = Load(from + k);
    }
  }
  void Write(const float* sums, const Matrix& matrix) {
    for (int row = 0; row < RowsFrom(walk_.top); ++row) {
      T* to = matrix.At<T>(tile_.first + walk_.top + row, col_);
      for (int k = 0; k < pass_.dim; ++k) Store(to + k, pass_.scale * sums[k * kLanes + row]);
    }
  }

  void AddBlock(int top) {
    const int rows = RowsFrom(top);
    for (int i = 0; i < 2; ++i) Read(pass_.other[i], top, width_, 1, buffer(kOther + i));
    float products[2][kPaddedRows * kLanes] = {};
    for (int i = 0; i < OwnMatrices(kKind); ++i) {
      AddLaneProduct({buffer(kOther + i), width_, 1}, buffer(kOwn + i), rows, pass_.dim,
                     products[i]);
    }
    float* scores = products[0];
    float* grads = products[1];
    for (int i = 0; i < rows * kLanes; ++i) {
      const float sigmoid = 1 / (1 + SimdExp(-scores[i]));
      scores[i] *= sigmoid;
      if (SumsGradient(kKind)) grads[i] *= sigmoid + scores[i] * (1 - sigmoid);
    }
    if (walk_.NeedsMask(walk_.top, top)) {
      for (int i = 0; i < rows * kLanes; ++i) {
        if (!walk_.Counts(walk_.top + i % kLanes, top + i / kLanes)) scores[i] = grads[i] = 0;
      }
    }
    if (SumsWeighted(kKind)) {
      AddLaneProduct({buffer(kOther + 1), 1, width_}, scores, pass_.dim, rows, buffer(kWeighted));
    }
    if (SumsGradient(kKind)) {
      AddLaneProduct({buffer(kOther), 1, width_}, grads, pass_.dim, rows, buffer(kGradient));
    }
  }

  const Pass& pass_;
  Tile tile_;
  Walk<kKind, kLanes, kLanes> walk_;
  int64_t col_;
  int64_t width_;
  std::vector<float> buffers_;
};

void ZeroRowsFrom(int64_t first, const Matrix& matrix) {
  VisitType(matrix.type, [&]<typename T>() {
    ParallelFor(std::max<int64_t>(matrix.rows - first, 0), matrix.cols,
                [&](int64_t begin, int64_t end) {
                  for (int64_t row = begin; row < end; ++row) {
                    std::fill_n(matrix.At<T>(first + row), matrix.cols, T{});
                  }
                });
  });
}

void RunPassesOnCpu(const AttentionInputs& in, const int32_t* candidates,
                    std::span<const Pass> passes) {
  const int64_t tokens = in.sequences == 0 ? 0 : in.offsets[in.sequences];
  std::vector<Tile> tiles;
  for (int sequence = 0; sequence < in.sequences; ++sequence) {
    Tile tile = FirstTile(in.offsets, candidates, sequence);
    for (; tile.rank < CeilDiv(tile.length, kLanes); ++tile.rank) tiles.push_back(tile);
  }
  for (const Pass& pass : passes) {
    VisitKind(pass.kind, [&]<PassKind kKind>() {
      VisitType(in.queries.type, [&]<typename T>() {
        ParallelFor(std::ssize(tiles) * in.heads, int64_t{kLanes} * kLanes * pass.dim,
                    [&](int64_t begin, int64_t end) {
                      for (int64_t i = begin; i < end; ++i) {
                        const auto head = static_cast<int>(i % in.heads);
                        TileWorker<kKind, T>(pass, tiles[i / in.heads], head).Run();
                      }
                    });
      });
    });
    ZeroRowsFrom(tokens, pass.weighted);
    ZeroRowsFrom(tokens, pass.gradient);
  }
}

}  // namespace
}  // namespace attention

void HstuAttentionForward::RunOnCpu() const {
  attention::RunPassesOnCpu(inputs, candidates, attention::PassesOf(*this));
}

void HstuAttentionBackward::RunOnCpu() const {
  attention::RunPassesOnCpu(inputs, nullptr, attention::PassesOf(*this));
}

}  // namespace shoal

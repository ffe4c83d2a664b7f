#include "engine/serving/recommend/best_candidates.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/dense/gemm.h"
#include "kernels/retrieval/steps.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

bool IsBetterPick(const BestCandidates::Pick& a, const BestCandidates::Pick& b) {
  return a.score != b.score ? a.score > b.score : a.place < b.place;
}

}  // namespace

absl::Status BestCandidates::Allocate(int64_t most_queries) {
  constexpr int64_t kMostProducts = 1 << 22;
  constexpr int64_t kMostChunkValues = 1 << 20;
  const int64_t rows = PaddedWidth(std::max<int64_t>(most_queries, 1));
  const int64_t width = catalog_.width();
  const int64_t fitting = std::min(kMostProducts / rows, kMostChunkValues / width);
  chunk_rows_ = PaddedWidth(std::clamp<int64_t>(fitting, 1, catalog_.size()));
  host_chunk_.resize(chunk_rows_ * width);
  SHOAL_ASSIGN_OR_RETURN(stream_, device_.NewStream(Priority::kLow));
  SHOAL_RETURN_IF_ERROR(chunk_.ReserveScratch(device_, chunk_rows_ * width));
  SHOAL_RETURN_IF_ERROR(unit_queries_.ReserveScratch(device_, rows * width));
  SHOAL_RETURN_IF_ERROR(products_.ReserveScratch(device_, rows * chunk_rows_));
  if (device_.kind() == DeviceKind::kCpu) return absl::OkStatus();
  return host_products_.Allocate(device_, rows * chunk_rows_, Memory::kStaging);
}

absl::Status BestCandidates::Find(std::span<Query> queries, const OnProgress& on_progress) {
  if (queries.empty()) return absl::OkStatus();
  const int64_t width = catalog_.width();
  std::vector<double> norms(queries.size());
  std::vector<float> units(queries.size() * width);
  for (size_t i = 0; i < queries.size(); ++i) {
    for (const double value : queries[i].vector) norms[i] += value * value;
    norms[i] = std::sqrt(norms[i]);
    for (size_t col = 0; col < queries[i].vector.size() && norms[i] > 0; ++col) {
      units[i * width + col] = static_cast<float>(queries[i].vector[col] / norms[i]);
    }
  }
  stream_->Copy(unit_queries_.data(), units.data(), std::ssize(units));

  for (int64_t first = 0; first < catalog_.size(); first += chunk_rows_) {
    SHOAL_ASSIGN_OR_RETURN(const Matrix products, Multiply(std::ssize(queries), first));
    ParallelFor(products.rows, products.cols, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        Consider(queries[i], norms[i], first, std::span(products.At<float>(i), products.cols));
      }
    });
    on_progress();
  }
  for (Query& query : queries) std::ranges::sort_heap(query.picks, IsBetterPick);
  return absl::OkStatus();
}

absl::StatusOr<Matrix> BestCandidates::Multiply(int64_t queries, int64_t first) {
  const int64_t width = catalog_.width();
  const int64_t count = std::min(chunk_rows_, catalog_.size() - first);
  if (loaded_ != first) {
    SHOAL_RETURN_IF_ERROR(catalog_.ReadVectors(first, std::span(host_chunk_).first(count * width)));
    stream_->Copy(chunk_.data(), host_chunk_.data(), count * width);
    loaded_ = first;
  }
  Matrix products = FloatMatrix(products_.data(), PaddedWidth(queries), PaddedWidth(count));
  stream_->Launch(Gemm{.a = FloatMatrix(unit_queries_.data(), products.rows, width),
                       .b = FloatMatrix(chunk_.data(), products.cols, width),
                       .transpose_b = true,
                       .c = products});
  SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
  if (host_products_.data() != nullptr) {
    stream_->Copy(host_products_.data(), products_.data(), queries * products.cols);
    SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
    products.data = host_products_.data();
  }
  return products.Block(0, 0, queries, count);
}

// The picks are a heap, with the worst on top.
void BestCandidates::Consider(Query& query, double norm, int64_t first,
                              std::span<const float> products) const {
  if (query.vector.empty()) return;
  const int64_t dim = std::ssize(query.vector);
  // More than the rounding of a product and of its norms can do.
  const double margin = static_cast<double>(dim + 8) * 0x1p-21;
  std::vector<Pick>& picks = query.picks;
  const auto bar = [&] {
    constexpr float kNone = std::numeric_limits<float>::infinity();
    if (std::ssize(picks) < top_) return -kNone;
    return norm == 0 ? kNone : static_cast<float>(picks.front().score - margin);
  };
  float least = bar();
  for (int64_t i = 0; i < std::ssize(products); ++i) {
    const int64_t place = first + i;
    if (products[i] * catalog_.inverse_norm(place) < least) continue;
    if (!query.left_out.empty() && std::ranges::binary_search(query.left_out, catalog_.id(place))) {
      continue;
    }
    const float* candidate = &host_chunk_[i * catalog_.width()];
    const Pick pick = {
        norm == 0 ? 0 : retrieval::ExactScore(query.vector.data(), candidate, dim) / norm, place};
    if (std::ssize(picks) == top_) {
      if (!IsBetterPick(pick, picks.front())) continue;
      std::ranges::pop_heap(picks, IsBetterPick);
      picks.pop_back();
    }
    picks.push_back(pick);
    std::ranges::push_heap(picks, IsBetterPick);
    least = bar();
  }
}

}  // namespace shoal

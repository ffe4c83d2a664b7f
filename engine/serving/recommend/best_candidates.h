// Each query's best candidates by cosine, exactly and without a whole matrix of scores.
//
// The device multiplies the queries by a chunk of candidates. The few products that might enter a
// query's list are made again in float64, on the host. So equal vectors always tie, and the lists
// depend neither on the device nor on the chunks.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/serving/recommend/catalog.h"

namespace shoal {

class BestCandidates {
 public:
  struct Pick {
    double score = 0;
    int64_t place = 0;  // In the catalog.
  };
  struct Query {
    std::span<const float> vector;  // Finite; empty for a query that gets no picks.
    std::vector<int64_t> left_out;  // Catalog::id of candidates that it does not get, rising.
    std::vector<Pick> picks;        // The best first, and ties in the catalog's order.
  };

  // The device and the catalog outlive it.
  BestCandidates(Device& device, const Catalog& catalog, int64_t top)
      : device_(device), catalog_(catalog), top_(top) {}
  absl::Status Allocate(int64_t most_queries);

  absl::Status Find(std::span<Query> queries, const OnProgress& on_progress);

 private:
  // Returns the products of the queries with the chunk from `first` on, in host memory.
  absl::StatusOr<Matrix> Multiply(int64_t queries, int64_t first);
  void Consider(Query& query, double norm, int64_t first, std::span<const float> products) const;

  Device& device_;
  const Catalog& catalog_;
  int64_t top_;
  int64_t chunk_rows_ = 0;
  int64_t loaded_ = -1;  // The first candidate of the chunk that both copies hold.
  std::vector<float> host_chunk_;
  Buffer<float> chunk_;
  Buffer<float> unit_queries_;
  Buffer<float> products_;
  Buffer<float> host_products_;  // Only beside a GPU.
  std::unique_ptr<Stream> stream_;
};

}  // namespace shoal

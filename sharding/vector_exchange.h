// Takes pooled vectors from the owners of the tables to the owners of the samples, and their
// gradients back.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/jagged.h"
#include "kernels/runtime/arena.h"
#include "sharding/collectives/collectives.h"
#include "sharding/plan.h"

namespace shoal {

// Where the dense layers take this rank's samples from.
struct PooledDestination {
  Matrix values;
  Matrix gradient;
  std::span<const int> feature_columns;
};

// An owner pools its features for the whole global batch, so each rank's part is a run of rows and
// is sent as it lies. On one rank nothing moves: the tables work on the destination itself.
class VectorExchange {
 public:
  VectorExchange(const World& world, Device& device, Collectives& collectives)
      : world_(world), device_(device), collectives_(collectives), storage_(device) {}
  absl::Status Connect(Stream& stream, const Plan& plan, int64_t global_batch,
                       const PooledDestination& destination);

  // What this rank's tables write and read, and the column of each feature that they serve.
  const Matrix& owned_values() const { return owned_values_; }
  const Matrix& owned_gradient() const { return owned_gradient_; }
  const std::vector<int>& owned_columns() const { return owned_columns_; }

  void SendValues(Stream& stream);
  void ReturnGradient(Stream& stream);

 private:
  PermutePooled Permute(const Matrix& matrix, bool to_message) const;

  const World& world_;
  Device& device_;
  Collectives& collectives_;
  Arena storage_;
  Matrix values_;
  Matrix gradient_;
  Matrix owned_values_;
  Matrix owned_gradient_;
  std::vector<int> owned_columns_;
  void* message_ = nullptr;  // [owner][sample][the owner's columns]
  Buffer<PooledBlock> blocks_;
  std::vector<int64_t> owned_bytes_;    // By the rank that has the samples.
  std::vector<int64_t> message_bytes_;  // By the rank that has the tables.
};

}  // namespace shoal

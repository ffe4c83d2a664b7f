// Shoal's tables inside another trainer: matrix factorisation on the CPU. The trainer owns the
// loss and its gradient; Shoal looks the vectors up and updates their rows.
#include <cmath>
#include <cstdint>
#include <iostream>
#include <random>
#include <vector>

#include "sharding/embedding_tables.h"

namespace {

constexpr int kUsers = 300;
constexpr int kItems = 200;
constexpr int kDim = 8;
constexpr int kBatch = 256;
constexpr int kSteps = 400;

// The ratings to learn: a matrix of rank 2, with a mean square of 0.5.
float Rating(int64_t user, int64_t item) { return std::cos(static_cast<float>(user - 2 * item)); }

shoal::EmbeddingTables::Options Model() {
  const shoal::Optimizer adagrad = {shoal::SparseRule("rowwise_adagrad"), {.lr = 0.2F}};
  const shoal::Optimizer adam = {shoal::SparseRule("adam"), {.lr = 0.02F}};
  return {
      .tables =
          {{.name = "users",
            .rows = kUsers,
            .dim = kDim,
            .init_range = 0.1F,
            .optimizer = adagrad,
            .dtype = shoal::DType::kFp16},
           {.name = "items", .rows = kItems, .dim = kDim, .init_range = 0.1F, .optimizer = adam}},
      .features = {{.table = 0}, {.table = 1}},
      .max_samples = kBatch,
  };
}

// Returns the mean squared error of the last batch.
absl::StatusOr<double> Train() {
  const auto created = shoal::EmbeddingTables::Create(Model());
  if (!created.ok()) return created.status();
  shoal::EmbeddingTables& tables = **created;

  // Every bag holds one id. The batch lists all users first, then all items.
  const std::vector<int32_t> lengths(2 * kBatch, 1);
  std::vector<int64_t> ids(2 * kBatch);
  const shoal::EmbeddingTables::Ids batch = {
      .samples = kBatch, .lengths = lengths.data(), .count = std::ssize(ids), .ids = ids.data()};
  // A sample's row holds its user's vector, then its item's.
  std::vector<float> vectors(kBatch * tables.width());
  std::vector<float> gradient(vectors.size());

  std::mt19937 random(1);
  double loss = 0;
  for (int step = 1; step <= kSteps; ++step) {
    for (int i = 0; i < kBatch; ++i) {
      ids[i] = random() % kUsers;
      ids[kBatch + i] = random() % kItems;
    }
    absl::Status status = tables.Forward(batch, vectors.data(), shoal::DType::kFp32);
    if (!status.ok()) return status;

    loss = 0;
    for (int i = 0; i < kBatch; ++i) {
      const int64_t user = i * tables.width();
      const int64_t item = user + kDim;
      float error = -Rating(ids[i], ids[kBatch + i]);
      for (int k = 0; k < kDim; ++k) error += vectors[user + k] * vectors[item + k];
      for (int k = 0; k < kDim; ++k) {
        gradient[user + k] = 2 * error * vectors[item + k] / kBatch;
        gradient[item + k] = 2 * error * vectors[user + k] / kBatch;
      }
      loss += error * error / kBatch;
    }
    if (step == 1 || step % 100 == 0) std::cout << "step " << step << ": loss " << loss << '\n';

    status = tables.Backward(gradient.data(), shoal::DType::kFp32);
    if (!status.ok()) return status;
  }
  // Reports a bad id in the last batch, as the next Forward would.
  if (const absl::Status status = tables.Synchronize(); !status.ok()) return status;
  return loss;
}

}  // namespace

int main() {
  const absl::StatusOr<double> loss = Train();
  if (loss.ok() && *loss < 0.01) return 0;
  std::cerr << (loss.ok() ? "The model did not learn." : loss.status().ToString()) << '\n';
  return 1;
}

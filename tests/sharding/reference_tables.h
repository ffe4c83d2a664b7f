// What EmbeddingTables computes, in float64 and with no rounding to a storage type.
#pragma once

#include <vector>

#include "sharding/embedding_tables.h"
#include "tests/support/device_test.h"

namespace shoal {

struct TestId {
  int64_t id;
  float weight = 1;
};
using TestBag = std::vector<TestId>;
using TestBags = std::vector<std::vector<TestBag>>;  // [feature][sample]

struct ReferenceTable {
  Table w;
  Table m;
  Table v;
  Table s;         // [row][column block]
  Table gradient;  // The last update's sums.
  Table occurred;  // [row][column block]; 1 for the rows of the last update.
  Table stored;    // As `occurred`, less the blocks whose update was dropped.
};

class ReferenceTables {
 public:
  // All zeros.
  explicit ReferenceTables(EmbeddingTables::Options options);

  ReferenceTable& table(int index) { return tables_[index]; }
  int64_t dropped() const { return dropped_; }

  Table Lookup(const TestBags& bags) const;
  Table WeightGradient(const TestBags& bags, const Table& gradient) const;
  // `step` counts from 1.
  void Update(const TestBags& bags, const Table& gradient, double lr_factor, int64_t step);

 private:
  struct Occurrence {
    int table;
    int64_t id;
    double weight;
    double divisor;
    int64_t vector;  // The row of the output that it adds to,
    int column;      // and the first column.
  };

  // In the order of the batch.
  std::vector<Occurrence> Occurrences(const TestBags& bags) const;
  void UpdateBlock(std::span<const Occurrence> run, int block, const Table& gradient,
                   double lr_factor, int64_t step);

  EmbeddingTables::Options options_;
  std::vector<ReferenceTable> tables_;
  int64_t dropped_ = 0;
};

// The shape of the vectors that `bags` give, filled with zeros.
Table ZeroVectors(const EmbeddingTables::Options& options, const TestBags& bags);

}  // namespace shoal

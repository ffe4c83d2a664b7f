// Pooled lookup and the sparse rules in float64, straight from their definitions.
#pragma once

#include <cmath>
#include <map>
#include <vector>

#include "sharding/local_tables.h"
#include "tests/support/device_test.h"

namespace shoal {

struct WeightedId {
  int64_t id;
  float weight = 1;
};
using TestBag = std::vector<WeightedId>;
using TestBags = std::vector<std::vector<TestBag>>;  // [feature][sample]

class ReferenceTables {
 public:
  ReferenceTables(LocalTablesSpec spec, std::vector<Table> initial)
      : spec_(std::move(spec)), weights_(std::move(initial)) {
    for (const Table& table : weights_) squares_.push_back({table.rows, table.cols});
  }

  const Table& weights(int table) const { return weights_[table]; }

  Table Lookup(const TestBags& bags, int64_t width) const {
    Table pooled = {spec_.samples, width};
    ForEachId(bags, [&](int table, int64_t id, double scale, int64_t sample, int column) {
      for (int k = 0; k < weights_[table].cols; ++k) {
        pooled(sample, column + k) += scale * weights_[table](id, k);
      }
    });
    return pooled;
  }

  void Update(const TestBags& bags, const Table& gradient, double lr_factor) {
    std::map<std::pair<int, int64_t>, std::vector<double>> sums;
    ForEachId(bags, [&](int table, int64_t id, double scale, int64_t sample, int column) {
      std::vector<double>& sum = sums[{table, id}];
      sum.resize(weights_[table].cols);
      for (int k = 0; k < std::ssize(sum); ++k) sum[k] += scale * gradient(sample, column + k);
    });
    for (const auto& [row, g] : sums) UpdateRow(row.first, row.second, g, lr_factor);
  }

 private:
  void ForEachId(const TestBags& bags, const auto& visit) const {
    for (size_t f = 0; f < bags.size(); ++f) {
      const LocalTablesSpec::Feature& feature = spec_.features[f];
      for (int64_t sample = 0; sample < spec_.samples; ++sample) {
        const TestBag& bag = bags[f][sample];
        const double divisor = feature.pooling == Pooling::kMean ? bag.size() : 1;
        for (const auto& [id, weight] : bag) {
          visit(feature.shard, id, weight / divisor, sample, feature.column);
        }
      }
    }
  }

  void UpdateRow(int table, int64_t id, const std::vector<double>& g, double lr_factor) {
    const Optimizer& optimizer = spec_.tables[table].optimizer;
    const std::string_view rule = SparseRules()[optimizer.rule].name;
    double mean_square = 0;
    for (const double value : g) mean_square += value * value / static_cast<double>(g.size());
    for (int k = 0; k < std::ssize(g); ++k) {
      double divisor = 1;
      if (rule != "sgd") {
        SHOAL_CHECK(rule == "adagrad" || rule == "rowwise_adagrad");
        squares_[table](id, k) += rule == "adagrad" ? g[k] * g[k] : mean_square;
        divisor = std::sqrt(squares_[table](id, k)) + optimizer.hyper.eps;
      }
      weights_[table](id, k) -= lr_factor * optimizer.hyper.lr * g[k] / divisor;
    }
  }

  LocalTablesSpec spec_;
  std::vector<Table> weights_;
  std::vector<Table> squares_;
};

}  // namespace shoal

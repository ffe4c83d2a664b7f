#include "tests/sharding/reference_tables.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "tests/sharding/reference_rules.h"

namespace shoal {
namespace {

constexpr double kLargestFp32 = std::numeric_limits<float>::max();
constexpr double kLargestFp16 = 65504;

bool AllWithin(std::span<const double> values, double limit) {
  return std::ranges::all_of(values, [&](double value) { return std::abs(value) <= limit; });
}

}  // namespace

Table ZeroVectors(const EmbeddingTables::Options& options, const TestBags& bags) {
  int64_t width = 0;
  for (const FeatureSpec& feature : options.features) width += options.tables[feature.table].dim;
  if (options.pooled) return {std::ssize(bags[0]), width};
  int64_t count = 0;
  for (const auto& feature : bags) {
    for (const TestBag& bag : feature) count += std::ssize(bag);
  }
  return {count, options.tables[0].dim};
}

ReferenceTables::ReferenceTables(EmbeddingTables::Options options) : options_(std::move(options)) {
  for (const TableSpec& spec : options_.tables) {
    const Table elements = {spec.rows, spec.dim};
    const Table blocks = {spec.rows, spec.column_blocks};
    tables_.push_back({elements, elements, elements, blocks, elements, blocks, blocks});
  }
}

std::vector<ReferenceTables::Occurrence> ReferenceTables::Occurrences(const TestBags& bags) const {
  std::vector<Occurrence> all;
  int column = 0;
  for (size_t f = 0; f < bags.size(); ++f) {
    const FeatureSpec& feature = options_.features[f];
    for (int64_t sample = 0; sample < std::ssize(bags[f]); ++sample) {
      const TestBag& bag = bags[f][sample];
      const double divisor = feature.pooling == Pooling::kMean ? bag.size() : 1;
      for (const auto& [id, weight] : bag) {
        all.push_back(options_.pooled
                          ? Occurrence{feature.table, id, weight, divisor, sample, column}
                          : Occurrence{feature.table, id, weight, 1, std::ssize(all), 0});
      }
    }
    column += options_.tables[feature.table].dim;
  }
  return all;
}

Table ReferenceTables::Lookup(const TestBags& bags) const {
  Table vectors = ZeroVectors(options_, bags);
  for (const Occurrence& at : Occurrences(bags)) {
    const Table& w = tables_[at.table].w;
    if (at.id < 0 || at.id >= w.rows) continue;
    const double scale = at.weight / at.divisor;
    for (int k = 0; k < w.cols; ++k) vectors(at.vector, at.column + k) += scale * w(at.id, k);
  }
  return vectors;
}

Table ReferenceTables::WeightGradient(const TestBags& bags, const Table& gradient) const {
  const std::vector<Occurrence> all = Occurrences(bags);
  Table result = {std::ssize(all), 1};
  for (int64_t i = 0; i < result.rows; ++i) {
    const Occurrence& at = all[i];
    const Table& w = tables_[at.table].w;
    if (at.id < 0 || at.id >= w.rows) continue;
    double dot = 0;
    for (int k = 0; k < w.cols; ++k) dot += gradient(at.vector, at.column + k) * w(at.id, k);
    result(i, 0) = dot / at.divisor;
  }
  return result;
}

void ReferenceTables::Update(const TestBags& bags, const Table& gradient, double lr_factor,
                             int64_t step) {
  for (ReferenceTable& table : tables_) {
    for (Table* part : {&table.gradient, &table.occurred, &table.stored}) {
      std::ranges::fill(part->values, 0);
    }
  }
  std::map<std::pair<int, int64_t>, std::vector<Occurrence>> runs;
  for (const Occurrence& at : Occurrences(bags)) {
    if (options_.tables[at.table].trainable) runs[{at.table, at.id}].push_back(at);
  }
  for (const auto& [row, run] : runs) {
    for (int block = 0; block < options_.tables[row.first].column_blocks; ++block) {
      UpdateBlock(run, block, gradient, lr_factor, step);
    }
  }
}

void ReferenceTables::UpdateBlock(std::span<const Occurrence> run, int block, const Table& gradient,
                                  double lr_factor, int64_t step) {
  const TableSpec& spec = options_.tables[run[0].table];
  const ReferenceRule& rule = ReferenceRuleOf(spec.optimizer);
  const Hyperparameters& hyper = spec.optimizer.hyper;
  ReferenceTable& table = tables_[run[0].table];
  const int64_t row = run[0].id;
  const int width = spec.dim / spec.column_blocks;
  const int first = block * width;
  const auto part = [&](Table& from) { return std::span(&from(row, first), width); };
  const auto copy = [&](Table& from) { return std::vector(part(from).begin(), part(from).end()); };

  std::vector<double> w = copy(table.w);
  std::vector<double> m = copy(table.m);
  std::vector<double> v = copy(table.v);
  double s = table.s(row, block);
  const ReferenceStep values = {hyper, lr_factor * hyper.lr, static_cast<double>(step)};
  const double limit = hyper.max_gradient;
  const std::span<double> g = part(table.gradient);
  for (const Occurrence& at : run) {
    if (rule.per_occurrence) std::ranges::fill(g, 0);
    const double scale = at.weight / at.divisor;
    for (int k = 0; k < width; ++k) {
      g[k] += scale * std::clamp(gradient(at.vector, at.column + first + k), -limit, limit);
    }
    if (rule.per_occurrence) rule.apply(values, g, {w, m, v, s});
  }
  table.occurred(row, block) = 1;
  if (rule.apply == nullptr) return;
  if (!rule.per_occurrence) rule.apply(values, g, {w, m, v, s});

  if (!AllWithin(w, spec.dtype == DType::kFp16 ? kLargestFp16 : kLargestFp32) ||
      !AllWithin(m, kLargestFp32) || !AllWithin(v, kLargestFp32) ||
      !AllWithin({&s, 1}, kLargestFp32)) {
    ++dropped_;
    return;
  }
  std::ranges::copy(w, part(table.w).begin());
  std::ranges::copy(m, part(table.m).begin());
  std::ranges::copy(v, part(table.v).begin());
  table.s(row, block) = s;
  table.stored(row, block) = 1;
}

}  // namespace shoal

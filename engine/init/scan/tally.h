// Sums of the labels of some rows, from which one sees how well a column predicts each label.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"

namespace shoal {

// One row's label, read in both ways, since only the end of the scan shows which is meant.
struct LabelValue {
  bool is_known() const { return !std::isnan(number); }

  float number = NAN;  // For a regression, after signed_log1p. NaN if the label is missing.
  bool positive = false;
};

using RowLabels = std::span<const LabelValue>;

// Sums one label over the rows that have it.
struct Tally {
  void Add(LabelValue label) {
    if (!label.is_known()) return;
    const double number = label.number;
    *this = *this + Tally{1, label.positive ? 1 : 0, number, number * number};
  }
  Tally operator+(const Tally& other) const {
    return {count + other.count, positives + other.positives, sum + other.sum,
            squares + other.squares};
  }
  Tally operator-(const Tally& part) const {
    return *this + Tally{-part.count, -part.positives, -part.sum, -part.squares};
  }
  double rate() const { return static_cast<double>(positives) / static_cast<double>(count); }

  int64_t count = 0;
  int64_t positives = 0;
  double sum = 0;
  double squares = 0;
};

// Counts some cells, with a tally for each label.
struct Tallies {
  void Add(RowLabels labels) {
    if (count++ == 0) by_label.resize(labels.size());
    for (size_t i = 0; i < labels.size(); ++i) by_label[i].Add(labels[i]);
  }
  void Add(const Tallies& other) {
    if (count == 0) by_label.resize(other.by_label.size());
    count += other.count;
    for (size_t i = 0; i < other.by_label.size(); ++i) by_label[i] = by_label[i] + other.Of(i);
  }
  Tally Of(size_t label) const { return count == 0 ? Tally{} : by_label[label]; }

  int64_t count = 0;
  absl::InlinedVector<Tally, 1> by_label;
};

}  // namespace shoal

#include "io/formats/samples.h"

#include <algorithm>
#include <utility>

#include "io/formats/spec_views.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {

void FeatureBags::Truncate(size_t samples) {
  SHOAL_CHECK(borrowed.empty());
  for (; lengths.size() > samples; lengths.pop_back()) ids.resize(ids.size() - lengths.back());
  weights.resize(std::min(weights.size(), ids.size()));
}

int64_t FeatureBags::CountIds() const {
  int64_t count = std::ssize(ids);
  for (const auto run : borrowed) count += std::ssize(run);
  return count;
}

void FeatureBags::CopyIds(int64_t* to) const {
  to = std::copy(ids.begin(), ids.end(), to);  // GCC 12 makes no memmove of std::ranges::copy.
  for (const auto run : borrowed) {
    const auto widen = [to, from = run.data()](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) to[i] = from[i];
    };
    RunWithBestSimd(widen, 0, std::ssize(run));
    to += run.size();
  }
}

void Samples::Reset(const DataSpec& spec) {
  numeric.clear();
  labels.clear();
  weights.clear();
  groups.clear();
  kept.clear();
  bad_rows.clear();
  features.resize(spec.features.size());
  for (FeatureBags& bags : features) {
    bags.lengths.clear();
    bags.ids.clear();
    bags.weights.clear();
    bags.borrowed.clear();
  }
}

void Samples::BlankLast(const DataSpec& spec, BadRow bad) {
  const auto blank = [&](auto& values, size_t width) {
    values.resize(bad.sample * width);
    values.resize((bad.sample + 1) * width);
  };
  blank(numeric, spec.numeric.size());
  blank(labels, spec.labels.size());
  blank(weights, 1);
  blank(groups, ReadsGroup(spec) ? 1 : 0);
  kept.resize((bad.sample + 1) * spec.kept.size());
  for (FeatureBags& bags : features) {
    bags.Truncate(bad.sample);
    bags.lengths.push_back(0);
  }
  bad_rows.push_back(std::move(bad));
}

}  // namespace shoal

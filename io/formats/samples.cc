#include "io/formats/samples.h"

#include <algorithm>
#include <utility>

#include "io/formats/spec_views.h"
#include "kernels/runtime/batch.h"
#include "kernels/runtime/cpu/parallel.h"
#include "kernels/runtime/units.h"

namespace shoal {

void FeatureBags::Truncate(size_t samples) {
  SHOAL_CHECK(borrowed.empty());
  for (; lengths.size() > samples; lengths.pop_back()) ids.resize(ids.size() - lengths.back());
  weights.resize(std::min(weights.size(), ids.size()));
}

void FeatureBags::KeepLast(const IdColumn& feature, CutIds* cut) {
  if (cut != nullptr) {
    cut->lengths.assign(lengths.size(), 0);
    cut->ids.clear();
  }
  if (!feature.max_length) return;
  const int64_t most = feature.most_ids();
  if (std::ranges::all_of(lengths, [most](int32_t length) { return length <= most; })) return;
  for (const auto run : borrowed) ids.insert(ids.end(), run.begin(), run.end());
  borrowed.clear();

  int64_t from = 0;
  int64_t to = 0;
  for (size_t bag = 0; bag < lengths.size(); ++bag) {
    const auto kept = static_cast<int32_t>(std::min<int64_t>(lengths[bag], most));
    const int32_t dropped = std::exchange(lengths[bag], kept) - kept;
    if (cut != nullptr) {
      cut->lengths[bag] = dropped;
      cut->ids.insert(cut->ids.end(), ids.begin() + from, ids.begin() + from + dropped);
    }
    from += dropped;
    const auto move_down = [&](auto& values) {
      std::copy(values.begin() + from, values.begin() + from + kept, values.begin() + to);
    };
    if (from != to) move_down(ids);
    if (from != to && !weights.empty()) move_down(weights);
    from += kept;
    to += kept;
  }
  ids.resize(to);
  if (!weights.empty()) weights.resize(to);
}

int64_t FeatureBags::CountIds() const {
  int64_t count = std::ssize(ids);
  for (const auto run : borrowed) count += std::ssize(run);
  return count;
}

void FeatureBags::CopyIds(int64_t* to) const {
  CopyBorrowedIds(std::copy(ids.begin(), ids.end(), to));
}

void FeatureBags::CopyBorrowedIds(int64_t* to) const {
  for (const auto run : borrowed) {
    const auto widen = [to, from = run.data()](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) to[i] = from[i];
    };
    RunWithBestSimd(widen, 0, std::ssize(run));
    to += run.size();
  }
}

absl::Status UnequalLengths(const IdColumn& feature, int64_t length, const IdColumn& first,
                            int64_t first_length) {
  return BadInput("the sequence has ", Counted(length, "id"), ", and that in '", first.column,
                  "' has ", first_length, ", without missing ones; the model joins '",
                  feature.column, "' and '", first.column,
                  "' token by token, so they must be equally long");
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

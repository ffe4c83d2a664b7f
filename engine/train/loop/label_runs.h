// Notices batches that have only one class for a long stretch, as from data that is sorted by label
// and larger than the shuffling windows. A model ends up predicting the last class that it saw.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "kernels/runtime/status.h"

namespace shoal {

class LabelRuns {
 public:
  // Takes the next global batch.
  void Add(int64_t samples, int64_t positives) {
    const std::array<int64_t, 2> counts = {samples - positives, positives};
    for (size_t label = 0; label < counts.size(); ++label) {
      Class& of = classes_[label];
      of.samples += counts[label];
      of.absent_for = counts[label] > 0 ? 0 : of.absent_for + samples;
      of.longest_absence = std::max(of.longest_absence, of.absent_for);
    }
  }

  std::optional<std::string> Doubt() const {
    // By chance, so many samples of a class do not go missing once in 10^40 runs.
    constexpr double kLeastMissed = 100;
    const auto all = static_cast<double>(classes_[0].samples + classes_[1].samples);
    for (const Class& of : classes_) {
      const double missed =
          static_cast<double>(of.longest_absence) * of.samples / std::max(all, 1.0);
      if (missed < kLeastMissed) continue;
      return Cat(of.longest_absence, " samples in a row had one class only, so the data is sorted ",
                 "by label beyond what data.shuffle mixes; train on the output of ",
                 "`shoal convert --shuffle`");
    }
    return std::nullopt;
  }

 private:
  struct Class {
    int64_t samples = 0;
    int64_t absent_for = 0;  // The samples since the last batch that had this class.
    int64_t longest_absence = 0;
  };

  std::array<Class, 2> classes_;
};

}  // namespace shoal

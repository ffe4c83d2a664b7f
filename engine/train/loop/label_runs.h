// Notices batches that have only one class for a long stretch, as from data that is sorted by label
// and larger than the shuffling windows. A model ends up predicting the last class that it saw.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "io/batches/batch_reader.h"
#include "kernels/runtime/status.h"

namespace shoal {

class LabelRuns {
 public:
  // Takes the next global batch's counts, by task.
  void Add(std::span<const ClassCounts> counts) {
    tasks_.resize(counts.size());
    for (size_t task = 0; task < counts.size(); ++task) {
      const int64_t samples = counts[task][0] + counts[task][1];
      for (const size_t label : {0, 1}) {
        Class& of = tasks_[task][label];
        of.samples += counts[task][label];
        of.absent_for = counts[task][label] > 0 ? 0 : of.absent_for + samples;
        of.longest_absence = std::max(of.longest_absence, of.absent_for);
      }
    }
  }

  std::optional<std::string> Doubt(const Config& config) const {
    // By chance, so many samples of a class do not go missing once in 10^40 runs.
    constexpr double kLeastMissed = 100;
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const auto all = static_cast<double>(tasks_[task][0].samples + tasks_[task][1].samples);
      for (const Class& of : tasks_[task]) {
        const double missed =
            static_cast<double>(of.longest_absence) * of.samples / std::max(all, 1.0);
        if (missed < kLeastMissed) continue;
        return Cat(config.has_named_tasks ? Cat("tasks.", config.tasks[task].name, ": ") : "",
                   of.longest_absence, " samples in a row had one class only, so the data is ",
                   "sorted by label beyond what data.shuffle mixes; train on the output of ",
                   "`shoal convert --shuffle`");
      }
    }
    return std::nullopt;
  }

 private:
  struct Class {
    int64_t samples = 0;
    int64_t absent_for = 0;  // The samples since the last batch that had this class.
    int64_t longest_absence = 0;
  };

  std::vector<std::array<Class, 2>> tasks_;
};

}  // namespace shoal

// Chooses the rows that a drafted config is judged on, and the column of its grouped metrics.
#pragma once

#include <string>
#include <vector>

#include "engine/init/request.h"

namespace shoal {

struct DataScan;
struct Draft;

struct SplitChoice {
  // One of time, last, group, random and eval.
  const char* kind() const;
  // As in "by time: the rows from 2024-01-31 on in 'day', about 14% of all".
  std::string Describe() const;

  HoldoutRule holdout;            // Unset with `eval`.
  double share = 0;               // The share of the rows that it is expected to hold out.
  std::vector<std::string> eval;  // The request's files, folders or globs.
  std::string reason;             // For people.
};

// Sets the draft's split, group and Recipe::holdout, and leaves out the columns that must then be
// no features. The draft has its labels and the uses of its columns by now.
absl::Status ChooseSplit(const InitRequest& request, const DataSource& source, const DataScan& scan,
                         Draft& draft);

// Checks the split against the files, as `spec` reads them for the drafted model. It may enlarge a
// random holdout of very few rows, and drop a guessed group that the evaluation files lack.
absl::Status CheckSplit(const InitRequest& request, const DataSpec& spec, Draft& draft);

}  // namespace shoal

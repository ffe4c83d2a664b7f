// Refuses labels that do not fit their task, before a model is trained or judged on them.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Each check returns bad input, or else a warning, or "" if all is well.
struct LabelCheck {
  const DataSpec& spec;
  size_t task = 0;
  std::string key;  // The config's key of that task's label.
  const std::vector<std::string>& files;
  bool for_training = false;
  absl::FunctionRef<void(int64_t)> on_progress;  // It gets the number of rows so far.
};

// Refuses, with the values seen, a rule that matches no label, or every training label. Refuses
// training labels that are all missing. Where labels may be missing, it warns of those of one
// class. Reads only until it knows better: as a rule, the first rows of the first file.
absl::StatusOr<std::string> CheckLabelClasses(const LabelCheck& check);

// A `positive` rule makes a negative of any other text, so a file that spells its labels otherwise
// would lose its positives. Reads the start of each file, and reads on in one that is in doubt.
absl::StatusOr<std::string> CheckLabelSpellings(const LabelCheck& check);

}  // namespace shoal

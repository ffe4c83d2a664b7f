// Finds data files that would bring the same rows twice, or into both training and evaluation.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

struct FingerprintBook;

struct ChosenFiles {
  std::vector<std::string> files;       // From ListDataFiles.
  std::vector<std::string> as_written;  // The patterns that it was given.
};

// Bad input, naming both, if a file is reached twice, lies beside itself in another format, or has
// rows on both sides. Returns warnings for the repeats that may be meant: a path written out
// several times (for predictions, also matched so) or copied rows, unless there is a holdout; and
// the very same files on both sides. Reads only the start of each file. Either side may be empty.
absl::StatusOr<std::vector<std::string>> CheckRepeatedFiles(
    const DataSpec& spec, const ChosenFiles& train, const ChosenFiles& eval, bool has_holdout,
    absl::FunctionRef<void()> on_progress = [] {}, const FingerprintBook* book = nullptr);

}  // namespace shoal

// A tuning file on disk, which several processes may read and write at once.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/tuning/results_table.h"
#include "kernels/tuning/tuner.h"
#include "kernels/tuning/validators.h"

namespace shoal {

inline constexpr std::string_view kTunedOps[] = {"Gemm", "Lookup", "QuantizedGemm", "UpdateRows"};

struct TuningText {
  std::vector<TuningEntry> entries;  // There are none after a mismatch.
  std::string mismatch;              // What DescribeMismatch says of the validators.
  int64_t cut_line = 0;              // The number of a last line that was skipped, or 0.
};

// Errors call the text `name`. Text that is not a tuning file is an error; empty text is not.
absl::StatusOr<TuningText> ParseTuningText(std::string_view text, const std::string& name,
                                           const Validators& expected);

std::string FormatTuningText(const Validators& validators, const std::vector<TuningEntry>& entries);

class TuningFile {
 public:
  // `%d` in the file's name becomes `ordinal`.
  TuningFile(const std::string& path, int ordinal, Validators validators, Warn warn);

  const std::string& path() const { return path_; }
  const Validators& validators() const { return validators_; }
  bool Exists() const;

  // None if there is no file, or if its validators differ.
  absl::StatusOr<std::vector<TuningEntry>> Read() const;

  // Leaves nothing behind.
  absl::Status CheckWritable() const;

  // Adds the entries that the file lacks, once it has dropped any that is in `discarded`. Returns
  // whether it changed. A file with other validators is first copied to a name that ends in .old.
  absl::StatusOr<bool> Save(const std::vector<TuningEntry>& entries,
                            const std::vector<TuningEntry>& discarded) const;

 private:
  absl::StatusOr<std::string> ReadText() const;
  absl::Status SetAside(const std::string& text) const;

  std::string path_;
  std::string target_;  // With symbolic links followed, so that a rename keeps them.
  Validators validators_;
  Warn warn_;
};

}  // namespace shoal

// Finds the columns that a DataSpec asks for among the names that a file has.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/cells/partitions.h"
#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr int kNoColumn = -1;

// Cell numbers, from 0.
struct ColumnPlaces {
  bool IsConstant(int place) const { return !constants.empty() && place >= first_constant; }

  std::vector<int> labels;  // By task; none for data without labels.
  int weight = kNoColumn;
  int group = kNoColumn;
  int holdout = kNoColumn;
  std::vector<int> numeric;
  std::vector<int> sparse_indices;  // One place for each of `numeric`, if a vector has indices.
  std::vector<int> ids;
  std::vector<int> id_weights;  // One place for each of `ids`.
  std::vector<int> kept;

  // The places past the file's own columns have one value in all its rows: that of a partition
  // folder, or empty text for an optional column that the file lacks.
  int first_constant = 0;
  std::vector<std::string> constants;
};

// A sparse vector NAME is the two lists NAME.values and NAME.indices.
inline constexpr char kSparseValues[] = ".values";
inline constexpr char kSparseIndices[] = ".indices";

// Without letter case, spaces, '_' and '-'.
std::string FoldName(std::string_view name);

// A name matches exactly, or failing that once both are folded.
bool HasColumn(const std::string& wanted, std::span<const std::string> names);
absl::StatusOr<int> LocateColumn(const std::string& wanted, std::span<const std::string> names);

class WantedColumns {
 public:
  // The partition folders in `path` stand in for columns that the file lacks.
  explicit WantedColumns(const DataSpec& spec, std::string_view path = "");

  // How many of the wanted names are among `names`, out of size(). Kept columns count only if
  // no others are wanted, and those of the group and the holdout never do.
  size_t CountIn(std::span<const std::string> names) const;
  size_t size() const { return folded_.size(); }
  // Whether `names` has some wanted name, and all that a file must have.
  bool AreIn(std::span<const std::string> names) const;

  absl::StatusOr<ColumnPlaces> Locate(std::span<const std::string> own) const;

 private:
  const DataSpec& spec_;
  std::vector<Partition> partitions_;
  std::set<std::string> exact_;
  std::set<std::string> folded_;
  std::set<std::string> required_;  // Folded.
};

}  // namespace shoal

#include "io/formats/fixed/torchrec_day.h"

#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "io/files/disk_file.h"
#include "io/files/input_file.h"
#include "io/formats/fixed/npy_array.h"
#include "io/formats/limits.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

constexpr std::string_view kLabelsFile = "labels.npy";
constexpr std::string_view kDenseFile = "dense.npy";
constexpr std::string_view kOneHotFile = "sparse.npy";
constexpr std::string_view kMultiHotFile = "sparse_multi_hot.npz";

// The path up to the part's name, as in /data/day_0_.
std::optional<std::string> DayOf(const std::string& path) {
  for (const std::string_view part : {kLabelsFile, kDenseFile, kOneHotFile, kMultiHotFile}) {
    if (path.ends_with(part)) return path.substr(0, path.size() - part.size());
  }
  return std::nullopt;
}

// A store that does not answer may have it. Opening it then says what is wrong.
bool HasPart(const std::string& path) {
  return IsRemote(path) ? !absl::IsInvalidArgument(StatInputFile(path).status()) : IsOnDisk(path);
}

bool HoldsIds(const std::string& path) {
  return path.ends_with(kOneHotFile) || path.ends_with(kMultiHotFile);
}

absl::Status TwoKindsOfIds(const std::string& day) {
  return BadInput(day, kOneHotFile, " and ", day, kMultiHotFile,
                  " both hold the ids of one day; name only one kind, as in '*_", kMultiHotFile,
                  "'");
}

absl::StatusOr<std::string> IdsFileOf(const std::string& day) {
  const bool multi_hot = HasPart(Cat(day, kMultiHotFile));
  if (multi_hot && HasPart(Cat(day, kOneHotFile))) return TwoKindsOfIds(day);
  return Cat(day, multi_hot ? kMultiHotFile : kOneHotFile);
}

// Adds the array as one column of `items`, or if that is 1, as one for each of its own.
absl::Status AddDayArray(const NpyArray& npy, bool as_bag, const auto& name_of,
                         FixedLayout& layout) {
  if (layout.arrays.empty()) layout.records = npy.rows;
  if (npy.rows != layout.records) {
    return BadInput(npy.array.path, " has ", npy.rows, " rows, and ", layout.arrays.front().path,
                    " has ", layout.records);
  }
  const int64_t columns = as_bag ? 1 : npy.array.width;
  if (std::ssize(layout.columns) + columns > kMaxColumns) {
    return BadInput(npy.array.path, ": more than the limit of ", kMaxColumns, " columns");
  }
  for (int64_t i = 0; i < columns; ++i) {
    layout.columns.push_back({.name = name_of(i),
                              .array = layout.arrays.size(),
                              .first_item = i,
                              .items = as_bag ? static_cast<int32_t>(npy.array.width) : 1,
                              .type = npy.type});
  }
  layout.arrays.push_back(npy.array);
  return absl::OkStatus();
}

absl::Status AddDayIds(const std::string& path, FixedLayout& layout) {
  if (path.ends_with(kOneHotFile)) {
    SHOAL_ASSIGN_OR_RETURN(const NpyArray ids, OpenNpy(path));
    return AddDayArray(
        ids, false, [](int64_t i) { return Cat("C", i + 1); }, layout);
  }
  SHOAL_ASSIGN_OR_RETURN(const auto arrays, OpenNpz(path));
  for (size_t i = 0; i < arrays.size(); ++i) {
    const auto bags = arrays.find(Cat(i, ".npy"));
    if (bags == arrays.end()) {
      return BadInput(path, ": there is no ", i,
                      ".npy; the arrays must be named 0, 1, 2 and so on");
    }
    SHOAL_RETURN_IF_ERROR(AddDayArray(
        bags->second, true, [&](int64_t) { return Cat("C", i + 1); }, layout));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> CompleteDays(const std::vector<std::string>& files) {
  std::set<std::string> listed(files.begin(), files.end());
  std::vector<std::string> complete;
  for (const std::string& path : files) {
    complete.push_back(path);
    const std::optional<std::string> day = DayOf(path);
    if (!day) continue;
    std::vector<std::string> parts = {Cat(*day, kDenseFile), Cat(*day, kLabelsFile)};
    const size_t kinds =
        listed.count(Cat(*day, kOneHotFile)) + listed.count(Cat(*day, kMultiHotFile));
    if (kinds == 2) return TwoKindsOfIds(*day);
    if (kinds == 0) {
      SHOAL_ASSIGN_OR_RETURN(parts.emplace_back(), IdsFileOf(*day));
    }
    for (const std::string& part : parts) {
      if (HasPart(part) && listed.insert(part).second) complete.push_back(part);
    }
  }
  return complete;
}

std::vector<std::string> NameEachDayOnce(const std::vector<std::string>& files) {
  std::map<std::string, std::string> first_named;
  std::map<std::string, std::string> ids_of;
  for (const std::string& path : files) {
    const std::optional<std::string> day = DayOf(path);
    if (day) first_named.emplace(*day, path);
    if (day && HoldsIds(path)) ids_of.emplace(*day, path);
  }
  std::vector<std::string> names;
  for (const std::string& path : files) {
    const std::optional<std::string> day = DayOf(path);
    // Naming the same file twice repeats its day, as it would in any format.
    if (day && first_named[*day] != path) continue;
    names.push_back(day && ids_of.contains(*day) ? ids_of[*day] : path);
  }
  return names;
}

absl::StatusOr<FixedLayout> DayLayout(const DataSpec& spec, const std::string& path) {
  const std::optional<std::string> day = DayOf(path);
  if (!day) {
    return BadInput(path, ": NumPy files are read as TorchRec names them: DAY_", kLabelsFile,
                    ", DAY_", kDenseFile, ", and DAY_", kOneHotFile, " or DAY_", kMultiHotFile);
  }
  FixedLayout layout = {.name = Cat(*day, "*")};
  if (const std::string labels = Cat(*day, kLabelsFile); ReadsLabels(spec) || HasPart(labels)) {
    SHOAL_ASSIGN_OR_RETURN(const NpyArray array, OpenNpy(labels));
    const auto name_of = [&](int64_t i) {
      return array.array.width == 1 ? "label" : Cat("label", i + 1);
    };
    SHOAL_RETURN_IF_ERROR(AddDayArray(array, false, name_of, layout));
  }
  if (const std::string dense = Cat(*day, kDenseFile); !spec.numeric.empty() || HasPart(dense)) {
    SHOAL_ASSIGN_OR_RETURN(const NpyArray array, OpenNpy(dense));
    SHOAL_RETURN_IF_ERROR(AddDayArray(
        array, false, [](int64_t i) { return Cat("I", i + 1); }, layout));
  }
  SHOAL_ASSIGN_OR_RETURN(const std::string ids, HoldsIds(path) ? path : IdsFileOf(*day));
  SHOAL_RETURN_IF_ERROR(AddDayIds(ids, layout));
  return layout;
}

}  // namespace shoal

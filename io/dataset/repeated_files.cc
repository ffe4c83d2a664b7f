#include "io/dataset/repeated_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "absl/strings/ascii.h"
#include "io/dataset/each_file.h"
#include "io/dataset/fingerprints.h"
#include "io/files/input_file.h"
#include "io/formats/fixed/torchrec_day.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

enum class Likeness { kSameFile, kCopy, kSharedRows, kSameStem };

// Two places in a list of files.
struct Twins {
  size_t earlier = 0;
  size_t later = 0;
  Likeness likeness = Likeness::kSameFile;
};

// The path without the endings of formats, compression and backups: day_1 for day_1.csv.gz.
fs::path WithoutFormat(fs::path path) {
  constexpr std::string_view kEndings[] = {
      ".csv",    ".tsv",     ".txt",   ".parquet", ".pq",     ".orc", ".arrow",
      ".arrows", ".feather", ".jsonl", ".ndjson",  ".json",   ".bin", ".shoal",
      ".gz",     ".gzip",    ".zst",   ".zstd",    ".snappy", ".bak", ".orig"};
  while (std::ranges::count(kEndings, absl::AsciiStrToLower(path.extension().string())) > 0) {
    path.replace_extension();
  }
  return path.lexically_normal();
}

// What all names of a file have in common. An object has but one name.
std::optional<std::string> InodeOf(const std::string& path) {
  if (IsRemote(path)) return path;
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return Cat(info.st_dev, " ", info.st_ino);
}

void FindSharedRows(const DataSpec& spec, const std::vector<std::string>& files,
                    const std::vector<size_t>& candidates, std::map<size_t, Twins>& twins,
                    absl::FunctionRef<void()> on_progress, const FingerprintBook* book) {
  using FirstWith = std::unordered_map<uint64_t, size_t>;
  FirstWith all;
  FirstWith chosen;
  std::map<uint64_t, size_t> first_copy;
  std::vector<std::string> paths;
  paths.reserve(candidates.size());
  for (const size_t i : candidates) paths.push_back(files[i]);
  const auto take = [&](const std::string& path) {
    return FingerprintsFrom(book, spec, path, paths.size());
  };
  const auto compare = [&](size_t candidate, const Fingerprints& prints) {
    const size_t i = candidates[candidate];
    on_progress();
    const size_t original = first_copy.emplace(prints.whole, i).first->second;
    size_t first = i;
    const auto meet = [&](const std::vector<uint64_t>& mine, const FirstWith& theirs,
                          FirstWith& notes) {
      for (const uint64_t print : mine) {
        if (const auto met = theirs.find(print); met != theirs.end())
          first = std::min(first, met->second);
        notes.emplace(print, i);
      }
    };
    meet(prints.all, chosen, all);
    meet(prints.chosen, all, chosen);
    const Likeness likeness = first == original ? Likeness::kCopy : Likeness::kSharedRows;
    if (first != i) twins.emplace(i, Twins{first, i, likeness});
    return absl::OkStatus();
  };
  LookAtEachFile(paths, take, compare).IgnoreError();
}

// The key is the place of the later twin.
std::map<size_t, Twins> FindTwins(const DataSpec& spec, const std::vector<std::string>& files,
                                  absl::FunctionRef<void()> on_progress,
                                  const FingerprintBook* book) {
  std::map<size_t, Twins> twins;
  std::map<std::string, size_t> by_inode;
  std::map<fs::path, size_t> by_stem;
  // Two days of arrays may have the same labels, so their ids decide.
  const std::vector<std::string> names = NameEachDayOnce(files);
  const std::set<std::string> with_ids(names.begin(), names.end());
  std::vector<size_t> others;
  for (size_t i = 0; i < files.size(); ++i) {
    const auto is_twin = [&](auto& first_with, const auto& key, Likeness likeness) {
      const size_t first = first_with.emplace(key, i).first->second;
      if (first != i) twins.emplace(i, Twins{first, i, likeness});
      return first != i;
    };
    const std::optional<std::string> inode = InodeOf(files[i]);
    if (!inode || is_twin(by_inode, *inode, Likeness::kSameFile) ||
        is_twin(by_stem, WithoutFormat(files[i]), Likeness::kSameStem)) {
      continue;
    }
    if (with_ids.contains(files[i])) others.push_back(i);
  }
  if (others.size() > 1) FindSharedRows(spec, files, others, twins, on_progress, book);
  return twins;
}

std::string DescribeTwins(const std::string& earlier, const std::string& later, Likeness likeness) {
  if (earlier == later) return Cat(later, " is named or matched twice");
  return Cat(earlier, " and ", later,
             likeness == Likeness::kSameFile     ? " are the same file"
             : likeness == Likeness::kCopy       ? " are copies of each other"
             : likeness == Likeness::kSharedRows ? " have rows in common"
                                                 : " look like one file in two formats");
}

class RepeatJudge {
 public:
  RepeatJudge(const DataSpec& spec, const ChosenFiles& train, const ChosenFiles& eval,
              absl::FunctionRef<void()> on_progress, const FingerprintBook* book)
      : predicts_(!spec.labelled), train_(train), eval_(eval), files_(train.files) {
    files_.insert(files_.end(), eval.files.begin(), eval.files.end());
    twins_ = FindTwins(spec, files_, on_progress, book);
  }

  // Judges the twins that lie on one side.
  absl::Status JudgeRepeats(bool has_holdout, std::vector<std::string>& warnings) const {
    const std::set<std::string> written[] = {WrittenOut(eval_), WrittenOut(train_)};
    bool warned = false;
    for (const auto& [later, twins] : twins_) {
      if (IsTrain(twins.earlier) != IsTrain(later)) continue;
      const std::string& path = files_[later];
      const bool may_be_meant = twins.likeness == Likeness::kCopy ||
                                twins.likeness == Likeness::kSharedRows ||
                                (files_[twins.earlier] == path &&
                                 (predicts_ || written[IsTrain(later) ? 1 : 0].contains(path)));
      const std::string what = DescribeTwins(files_[twins.earlier], path, twins.likeness);
      if (!may_be_meant || has_holdout) {
        return BadInput(
            what, ", so the rows would be read twice",
            has_holdout ? ", and held-out ones trained on" : "", "; leave one out",
            twins.likeness == Likeness::kSameStem ? ", or rename one if they differ" : "");
      }
      if (!std::exchange(warned, true)) warnings.push_back(Cat(what, ", so rows are read twice"));
    }
    return absl::OkStatus();
  }

  absl::Status JudgeOverlap(std::vector<std::string>& warnings) const {
    const auto first = std::ranges::find_if(twins_, [&](const auto& entry) {
      return IsTrain(entry.second.earlier) && !IsTrain(entry.first);
    });
    if (first == twins_.end()) return absl::OkStatus();
    if (AreSidesTheSame()) {
      warnings.emplace_back(
          "data.train and data.eval are the same files, so the evaluation shows how well the model "
          "remembers, and not how well it predicts");
      return absl::OkStatus();
    }
    const std::string& trained = files_[first->second.earlier];
    const std::string& judged = files_[first->first];
    return BadInput("data.train and data.eval overlap: ",
                    trained == judged ? Cat(judged, " is in both")
                                      : DescribeTwins(trained, judged, first->second.likeness),
                    "; the model would be judged on rows that it was trained on, so leave the file "
                    "out of one of them");
  }

 private:
  bool IsTrain(size_t file) const { return file < train_.files.size(); }

  // The files that no folder or glob has brought, but only their own path.
  static std::set<std::string> WrittenOut(const ChosenFiles& side) {
    std::map<std::string, int> unwritten;
    for (const std::string& path : side.files) ++unwritten[path];
    for (const std::string& path : side.as_written) --unwritten[path];
    std::set<std::string> paths;
    for (const auto& [path, count] : unwritten) {
      if (count == 0) paths.insert(path);
    }
    return paths;
  }

  // A copy counts only of a file that is written out, as converting the same files gives.
  bool AreSidesTheSame() const {
    const std::set<std::string> written = WrittenOut(train_);
    std::set<size_t> matched;
    for (size_t i = train_.files.size(); i < files_.size(); ++i) {
      const auto found = twins_.find(i);
      if (found == twins_.end() || !IsTrain(found->second.earlier)) return false;
      const Twins& twins = found->second;
      if (twins.likeness == Likeness::kSharedRows) return false;
      if (twins.likeness != Likeness::kSameFile && !written.contains(files_[twins.earlier])) {
        return false;
      }
      matched.insert(twins.earlier);
    }
    for (size_t i = 0; i < train_.files.size(); ++i) {
      if (!matched.contains(i) && !twins_.contains(i)) return false;
    }
    return true;
  }

  const bool predicts_;  // Then each pattern may be meant to get its own lines.
  const ChosenFiles& train_;
  const ChosenFiles& eval_;
  std::vector<std::string> files_;  // The training files, then the evaluation files.
  std::map<size_t, Twins> twins_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> CheckRepeatedFiles(
    const DataSpec& spec, const ChosenFiles& train, const ChosenFiles& eval, bool has_holdout,
    absl::FunctionRef<void()> on_progress, const FingerprintBook* book) {
  const RepeatJudge judge(spec, train, eval, on_progress, book);
  std::vector<std::string> warnings;
  SHOAL_RETURN_IF_ERROR(judge.JudgeOverlap(warnings));
  SHOAL_RETURN_IF_ERROR(judge.JudgeRepeats(has_holdout, warnings));
  return warnings;
}

}  // namespace shoal

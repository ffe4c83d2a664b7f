#include "io/dataset/row_places.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "io/files/checksum.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/numeric_transform.h"
#include "io/formats/text/text_cuts.h"
#include "io/frames/frame_address.h"
#include "kernels/runtime/host_device.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr int64_t kMostMarksInSplit = 32;
constexpr int64_t kMostMarksInAll = 1 << 16;
// Until a split's end is known, the last rows that were read show a shift anywhere before them.
constexpr int64_t kLastRowsMarked = 8;

template <typename T>
uint64_t HashValues(std::span<const T> values, uint64_t seed) {
  return Checksum({reinterpret_cast<const char*>(values.data()), values.size_bytes()}, seed);
}

// Extends `rows`, of one of so many splits, to the row before `end`. Marks are evenly spaced, and
// are thinned out as the split goes on.
void MarkRowsUpTo(int64_t end, int64_t splits, RowPlaces& rows,
                  absl::FunctionRef<std::optional<uint64_t>(int64_t row)> hash_of) {
  if (end == 0) return;
  const int64_t most = std::clamp<int64_t>(kMostMarksInAll / splits, 2, kMostMarksInSplit);
  const auto stride = static_cast<int64_t>(std::bit_ceil<uint64_t>(CeilDiv(end, most)));
  const int64_t last = rows.total ? end : end - kLastRowsMarked;
  const auto from = [&](int64_t row) {
    return std::min(RoundUp(row, stride), std::max(row, last));
  };
  std::erase_if(rows.marks, [&](const RowMark& mark) { return from(mark.row) != mark.row; });
  for (int64_t row = from(rows.read); row < end; row = from(row + 1)) {
    if (const std::optional<uint64_t> hash = hash_of(row)) rows.marks.push_back({row, *hash});
  }
  rows.read = end;
}

void MergeInto(const RowPlaces& news, int64_t splits, RowPlaces& rows) {
  if (!rows.cut_hash) rows.cut_hash = news.cut_hash;
  if (rows.total == rows.read) return;  // It has been read to its end.
  rows.marks.insert(rows.marks.end(), news.marks.begin(), news.marks.end());
  std::ranges::stable_sort(rows.marks, {}, &RowMark::row);
  const auto same_row = [](const RowMark& a, const RowMark& b) { return a.row == b.row; };
  rows.marks.erase(std::unique(rows.marks.begin(), rows.marks.end(), same_row), rows.marks.end());
  rows.read = std::max(rows.read, news.read);
  if (!rows.total) rows.total = news.total;
  MarkRowsUpTo(rows.read, splits, rows, [](int64_t) { return std::nullopt; });
}

// A split of a file that has changed.
struct ChangedSplit {
  std::string Name() const {
    return part.begin == 0 && part.later_cuts.empty() ? now->path : Cat("a part of ", now->path);
  }

  RowPlaces known;
  DataFile* now;
  FilePart part;
};

// The byte nearest to `guess`, and within `reach` of it, whose text has this hash.
absl::StatusOr<std::optional<int64_t>> FindCutAgain(const InputFile& file, uint64_t hash,
                                                    int64_t guess, int64_t reach) {
  const int64_t begin = std::clamp<int64_t>(guess - reach, 0, file.bytes());
  std::string text(std::clamp(guess + reach + kCutOpeningBytes, begin, file.bytes()) - begin, '\0');
  SHOAL_RETURN_IF_ERROR(file.Read(begin, text));
  for (int64_t distance = 0; distance <= reach; ++distance) {
    for (const int64_t at : {guess - begin + distance, guess - begin - distance}) {
      if (at < 0 || at + kCutOpeningBytes > std::ssize(text)) continue;
      if (Checksum(std::string_view(text).substr(at, kCutOpeningBytes)) == hash) return begin + at;
    }
  }
  return std::nullopt;
}

// The numbers of the files at the indices `changed`, as in Split::file. A day's arrays have but
// one.
std::map<size_t, int32_t> NumbersOfFiles(std::span<const DataFile> files,
                                         std::span<const size_t> changed) {
  std::vector<std::string> paths;
  for (const DataFile& file : files) paths.push_back(file.path);
  const std::vector<std::string> names = NameEachDayOnce(paths);
  std::map<size_t, int32_t> numbers;
  for (const size_t i : changed) {
    const auto name = std::ranges::find(names, paths[i]);
    if (name != names.end()) numbers[i] = name - names.begin();
  }
  return numbers;
}

auto SplitsOfFile(auto& splits, int32_t file) {
  return std::span(std::ranges::lower_bound(splits, file, {}, &Split::file),
                   std::ranges::upper_bound(splits, file, {}, &Split::file));
}

// Returns whether it has found all cuts that `known` describes.
absl::StatusOr<bool> FollowCutsOfFile(const DataFile& known, DataFile& now,
                                      std::span<Split> splits) {
  now.rows = {{0, known.RowsAt(0)}};
  if (splits.size() <= 1) return true;
  if (IsFrame(now.path)) {  // Its cuts are numbers of rows, which stay.
    now.rows = known.rows;
    return true;
  }
  SHOAL_ASSIGN_OR_RETURN(const auto file, InputFile::Open(now.path));
  const int64_t reach = std::min<int64_t>(std::abs(now.bytes - known.bytes) + (1 << 16), 1 << 22);
  bool found_all = true;
  int64_t shift = 0;
  for (size_t i = 1; i < splits.size(); ++i) {
    int64_t& cut = splits[i].begin;
    RowPlaces rows = known.RowsAt(cut);
    if (rows.cut_hash) {
      SHOAL_ASSIGN_OR_RETURN(const auto found,
                             FindCutAgain(*file, *rows.cut_hash, cut + shift, reach));
      // Labels may have changed in place, which the rows' marks then show.
      found_all &= found.has_value() || now.bytes == known.bytes;
      if (found) shift = *found - cut;
      if (!found) rows.cut_hash.reset();
    }
    cut = std::max(cut + shift, splits[i - 1].begin + 1);
    now.rows[cut] = std::move(rows);
  }
  return found_all;
}

// Compares changed splits with their marks. A marked row has moved if another stands in its place
// and it stands in another's.
class MarkSearch {
 public:
  // The data has `all_splits`, changed or not.
  MarkSearch(const DataSpec& spec, std::span<const ChangedSplit> changed, int64_t all_splits)
      : spec_(spec), all_splits_(all_splits) {
    for (const ChangedSplit& split : changed) {
      for (const RowMark& mark : split.known.marks) is_met_[mark.hash] = false;
    }
  }

  // Returns the number of its rows.
  absl::StatusOr<int64_t> Read(const ChangedSplit& split, OnPiece on_progress) {
    std::span<const RowMark> marks = split.known.marks;
    RowPlaces& rows = split.now->rows[split.part.begin] = {.cut_hash = split.known.cut_hash};
    const auto visit = [&](const Samples& samples) {
      const std::vector<std::optional<uint64_t>> hashes = HashSamples(spec_, samples);
      const int64_t first = rows.read;
      const int64_t end = first + std::ssize(hashes);
      for (const std::optional<uint64_t>& hash : hashes) {
        if (const auto met = hash ? is_met_.find(*hash) : is_met_.end(); met != is_met_.end()) {
          met->second = true;
        }
      }
      for (; !marks.empty() && marks.front().row < end; marks = marks.subspan(1)) {
        const RowMark& mark = marks.front();
        if (hashes[mark.row - first] == mark.hash) in_place_.insert(&mark);
      }
      MarkRowsUpTo(end, all_splits_, rows, [&](int64_t row) { return hashes[row - first]; });
      on_progress();
      return true;
    };
    SHOAL_RETURN_IF_ERROR(VisitSamples(spec_, split.now->path, visit, split.part));
    rows.total = rows.read;
    return rows.read;
  }

  // After all splits are read. One mark alone may be a mended row that has a twin.
  bool HasMovedRows(const ChangedSplit& split) const {
    const auto moved = [&](const RowMark& mark) {
      return !in_place_.contains(&mark) && is_met_.at(mark.hash);
    };
    const auto both = [&](const RowMark& a, const RowMark& b) { return moved(a) && moved(b); };
    const std::vector<RowMark>& marks = split.known.marks;
    return std::ranges::adjacent_find(marks, both) != marks.end();
  }

  size_t marks_in_place() const { return in_place_.size(); }

 private:
  const DataSpec& spec_;
  const int64_t all_splits_;
  std::unordered_map<uint64_t, bool> is_met_;  // By the hash of a mark.
  std::unordered_set<const RowMark*> in_place_;
};

}  // namespace

std::vector<std::optional<uint64_t>> HashSamples(const DataSpec& spec, const Samples& samples) {
  std::vector<std::optional<uint64_t>> hashes;
  const size_t width = spec.numeric.size();
  std::vector<float> numeric = samples.numeric;
  // A row must have one hash, whether or not a model has its missing values marked.
  for (size_t i = 0; i < numeric.size(); ++i) {
    if (std::isnan(numeric[i])) numeric[i] = TransformMissing(spec.numeric[i % width].transform);
  }
  for (int64_t i = 0; i < samples.size(); ++i) {
    hashes.emplace_back(HashValues<float>(std::span(numeric).subspan(i * width, width), 0));
  }
  std::vector<int64_t> ids;
  for (const FeatureBags& bags : samples.features) {
    ids.resize(bags.CountIds());
    bags.CopyIds(ids.data());
    std::span<const int64_t> rest = ids;
    for (size_t i = 0; i < hashes.size(); ++i) {
      hashes[i] = HashValues(rest.first(bags.lengths[i]), *hashes[i]);
      rest = rest.subspan(bags.lengths[i]);
    }
  }
  for (size_t i = 0; i < samples.kept.size(); ++i) {
    std::optional<uint64_t>& hash = hashes[i / spec.kept.size()];
    hash = Checksum(samples.kept[i], *hash);
  }
  for (const BadRow& bad : samples.bad_rows) hashes[bad.sample].reset();
  return hashes;
}

void RowLedger::Note(const DataSpec& spec, const std::string& path, int64_t cut, int64_t first,
                     const RecordChunk& rows, std::optional<int64_t> total) {
  if (!marks_rows_) return;
  RowPlaces news = {.read = first, .total = total};
  Samples samples;
  MarkRowsUpTo(first + rows.size(), splits_, news, [&](int64_t row) {
    samples.Reset(spec);
    const bool decoded = rows.decoder->Decode({&rows.records[row - first], 1}, false, samples).ok();
    return decoded ? HashSamples(spec, samples).front() : std::nullopt;
  });
  const std::lock_guard lock(mutex_);
  MergeInto(news, splits_, news_[{path, cut}]);
}

void RowLedger::NoteCut(const std::string& path, int64_t cut, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  news_[{path, cut}].cut_hash = Checksum(bytes);
}

void RowLedger::TakeNews(std::map<std::string, DataFile>& news) {
  const std::lock_guard lock(mutex_);
  for (auto& [split, rows] : std::exchange(news_, {})) {
    news[split.first].rows[split.second] = std::move(rows);
  }
}

void MergeRowPlaces(const DataFile& news, int64_t splits, DataFile& file) {
  for (const auto& [cut, rows] : news.rows) MergeInto(rows, splits, file.rows[cut]);
}

absl::StatusOr<std::string> FollowCuts(std::span<const DataFile> known, std::span<DataFile> now,
                                       std::span<const size_t> changed, LanePlan& plan) {
  std::string lost;
  for (const auto& [i, number] : NumbersOfFiles(now, changed)) {
    SHOAL_ASSIGN_OR_RETURN(const bool found,
                           FollowCutsOfFile(known[i], now[i], SplitsOfFile(plan.splits, number)));
    if (!found) lost = now[i].path;
  }
  return lost;
}

absl::StatusOr<std::string> FindMovedRows(const DataSpec& spec, std::span<DataFile> files,
                                          std::span<const size_t> changed, const LanePlan& plan,
                                          OnPiece on_progress) {
  std::vector<ChangedSplit> splits;
  for (const auto& [i, number] : NumbersOfFiles(files, changed)) {
    const auto own = SplitsOfFile(plan.splits, number);
    if (own.empty()) splits.push_back({files[i].RowsAt(0), &files[i]});  // There is one lane.
    for (const Split& split : own) {
      splits.push_back(
          {files[i].RowsAt(split.begin), &files[i], plan.PartOf(&split - plan.splits.data())});
    }
  }
  MarkSearch search(spec, splits, std::max(std::ssize(plan.splits), std::ssize(files)));
  for (const ChangedSplit& split : splits) {
    SHOAL_ASSIGN_OR_RETURN(const int64_t rows, search.Read(split, on_progress));
    const RowPlaces& before = split.known;
    if (rows < before.read || rows != before.total.value_or(rows)) {
      return Cat(split.Name(), " has ", Counted(rows, "row"), ", and had ",
                 before.total ? "" : "at least ", before.total.value_or(before.read));
    }
  }
  for (const ChangedSplit& split : splits) {
    if (search.HasMovedRows(split)) return Cat("rows of ", split.Name(), " stand in other places");
  }
  return "";
}

bool KeepsRowsInPlace(const DataSpec& spec, const DataFile& known, DataFile& now,
                      OnPiece on_progress) {
  const ChangedSplit whole = {known.RowsAt(0), &now};
  MarkSearch search(spec, {&whole, 1}, 1);
  return search.Read(whole, on_progress).value_or(-1) >= whole.known.read &&
         2 * search.marks_in_place() > whole.known.marks.size() && !search.HasMovedRows(whole);
}

}  // namespace shoal

// Ordinary data repeats rows, and even their order, as when each day lists the same items. What it
// does not repeat is where the label changes. So the unit is a run of rows with one label, and a
// fingerprint hashes either many consecutive runs from anywhere, or the file's first 2^k rows.
// Only one task's label counts, since that of another may follow from the row's inputs. For a
// model without labels, one bit of the row's hash stands in for the label.
#include "io/dataset/fingerprints.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "io/dataset/row_places.h"
#include "io/files/checksum.h"
#include "io/formats/file_cursor.h"
#include "kernels/runtime/random.h"

namespace shoal {
namespace {

constexpr size_t kRunsInFingerprint = 32;
constexpr size_t kLeastRunsInPrefix = 8;
constexpr uint64_t kLongestPrefix = 4096;  // So many rows count even if they have one label.

class RunHasher {
 public:
  explicit RunHasher(bool labelled) : labelled_(labelled) {}

  void Add(uint64_t row, uint64_t label) {
    if (runs_.empty() || label != label_) runs_.push_back(label);
    runs_.back() = RandomBits(runs_.back(), row);
    hash_ = RandomBits(hash_, runs_.back());
    repeats_ += row == last_row_ ? 1 : 0;
    last_row_ = row;
    label_ = label;
    if (!std::has_single_bit(++rows_) || rows_ > kLongestPrefix) return;
    const bool is_varied = 2 * repeats_ < rows_;
    if ((labelled_ ? runs_.size() : rows_) >= kLeastRunsInPrefix ||
        (rows_ == kLongestPrefix && is_varied)) {
      prefixes_.push_back(hash_);
    }
  }

  uint64_t rows() const { return rows_; }
  bool has_enough() const {
    return rows_ >= kLongestPrefix || runs_.size() > 2 * kRunsInFingerprint;
  }

  Fingerprints Finish(size_t most_chosen) const {
    Fingerprints prints = {.whole = hash_};
    for (size_t i = 0; i + kRunsInFingerprint <= runs_.size(); ++i) {
      prints.all.push_back(Checksum(
          {reinterpret_cast<const char*>(&runs_[i]), kRunsInFingerprint * sizeof(uint64_t)}));
    }
    const size_t stride = prints.all.size() / most_chosen + 1;
    for (size_t i = 0; i < prints.all.size(); i += stride) {
      prints.chosen.push_back(prints.all[i]);
    }
    prints.all.insert(prints.all.end(), prefixes_.begin(), prefixes_.end());
    if (!prefixes_.empty()) prints.chosen.push_back(prefixes_.back());
    return prints;
  }

 private:
  const bool labelled_;
  std::vector<uint64_t> runs_;
  std::vector<uint64_t> prefixes_;
  uint64_t rows_ = 0;
  uint64_t repeats_ = 0;  // Rows that equal the row before.
  uint64_t hash_ = 0;
  uint64_t last_row_ = 0;
  uint64_t label_ = 0;
};

// The first binary task, or else the first regression, or else the first task.
size_t TaskOfFingerprints(const DataSpec& spec) {
  const auto order = [](const LabelColumn& label) {
    return std::pair(label.is_absent, label.is_number);
  };
  return std::ranges::min_element(spec.labels, {}, order) - spec.labels.begin();
}

// A missing label counts as 0.
uint64_t LabelInFingerprints(const LabelColumn& column, float label, uint64_t row) {
  if (column.is_absent) return row & 1;
  if (!column.is_number) return label > 0 ? 1 : 0;
  return std::abs(label) > 0 ? std::bit_cast<uint32_t>(label) : 0;
}

}  // namespace

uint64_t FingerprintOfBytes(const DataFile& file) { return RandomBits(file.ends_hash, file.bytes); }

Fingerprints TakeFingerprints(const DataSpec& spec, const std::string& path, size_t files) {
  constexpr size_t kRowsInAllFiles = 1 << 18;
  constexpr size_t kChosenInAllFiles = 1024;
  constexpr size_t kChosenInOneFile = 32;
  constexpr size_t kLeastRowsInCopy = 4;  // Empty and tiny parts of a table are often alike.
  RunHasher hasher(spec.labelled);
  bool has_more = false;
  DataSpec read = spec;
  if (spec.labelled) read.kept.clear();  // Then the rows must be known again as training rows.
  const size_t task = TaskOfFingerprints(spec);
  VisitSamples(read, path, [&](const Samples& samples) {
    const std::vector<std::optional<uint64_t>> rows = HashSamples(read, samples);
    for (size_t i = 0; i < rows.size(); ++i) {
      const float label = samples.labels[i * spec.labels.size() + task];
      if (rows[i]) hasher.Add(*rows[i], LabelInFingerprints(spec.labels[task], label, *rows[i]));
    }
    has_more = hasher.has_enough() && hasher.rows() >= kRowsInAllFiles / files;
    // A file of nothing but bad rows is not read to its end.
    return !has_more && samples.bad_rows.size() < rows.size();
  }).IgnoreError();

  Fingerprints prints =
      hasher.Finish(std::clamp<size_t>(kChosenInAllFiles / files, 1, kChosenInOneFile));
  const absl::StatusOr<DataFile> file = IdentifyFile(path);
  if (!file.ok() || hasher.rows() < kLeastRowsInCopy) return prints;
  if (has_more) prints.whole += file->bytes;
  prints.all.push_back(FingerprintOfBytes(*file));
  prints.chosen.push_back(prints.all.back());
  return prints;
}

Fingerprints FingerprintsFrom(const FingerprintBook* book, const DataSpec& spec,
                              const std::string& path, size_t files) {
  return book != nullptr && book->contains(path) ? book->at(path)
                                                 : TakeFingerprints(spec, path, files);
}

}  // namespace shoal

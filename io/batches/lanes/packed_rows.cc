// A row is 32-bit words: the first label, the weight, the numeric values, a word for each feature,
// any other labels and the group, and a tail. A feature's word is its one id, or else kBag plus the
// bag's length, with the ids in the tail. The kept cells follow those, and in a bad row the address
// of its cause comes last.
#include "io/batches/lanes/packed_rows.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <string>
#include <utility>

#include "io/formats/limits.h"
#include "io/formats/spec_views.h"
#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

constexpr uint32_t kBag = 1U << 31;
constexpr int64_t kWord = sizeof(uint32_t);
constexpr int64_t kWideIdWords = 2;
constexpr int64_t kCauseWords = 2;
constexpr int64_t kGroupWords = 2;
constexpr size_t kCacheLine = 64;
// Each feature takes a turn over the rows, so these must stay in the first cache.
constexpr size_t kRowsAtOnce = 128;

constexpr auto kOnes = [] {
  std::array<int32_t, kRowsAtOnce> ones;
  ones.fill(1);
  return ones;
}();

// A wide id is two words, which need not be aligned as one.
void WriteWideId(int64_t id, uint32_t* words) { std::memcpy(words, &id, sizeof(id)); }

int64_t ReadWideId(const uint32_t* words) {
  int64_t id = 0;
  std::memcpy(&id, words, sizeof(id));
  return id;
}

int64_t WordsOfCell(size_t bytes) { return 1 + CeilDiv(bytes, kWord); }

// Unless it is inlined, GCC drops the call as having no effect.
[[gnu::always_inline]] inline void PrefetchRow(std::string_view row) {
  for (size_t i = 0; i < std::min(row.size(), 16 * kCacheLine); i += kCacheLine) {
    __builtin_prefetch(row.data() + i);
  }
  __builtin_prefetch(&row.back());
}

// Fetches the memory that the turn after this one will append to.
template <typename T>
[[gnu::always_inline]] inline void PrefetchRoom(const std::vector<T>& values) {
  const size_t end = std::min(values.capacity(), values.size() + 2 * kRowsAtOnce);
  for (size_t i = values.size() + kRowsAtOnce; i < end; i += kCacheLine / sizeof(T)) {
    __builtin_prefetch(values.data() + i, /*rw=*/1, /*locality=*/2);
  }
}

}  // namespace

PackedRows::PackedRows(const DataSpec& spec, Shelf<DiskBuffer> slabs)
    : spec_(spec),
      first_bag_(2 + spec.numeric.size()),
      first_extra_(first_bag_ + spec.features.size()),
      fixed_words_(first_extra_ + spec.labels.size() - 1 + (ReadsGroup(spec) ? kGroupWords : 0)),
      slabs_(std::move(slabs)) {
  for (const IdColumn& feature : spec.features) {
    forms_.push_back({.wide = feature.is_keyed() || feature.rows > kBag,
                      .weighted = !feature.weights_column.empty()});
  }
}

int64_t PackedRows::MeanBytes(const DataSpec& spec, const Samples& samples) {
  return kRecordBytes +
         kWord * PackedRows(spec).RowStarts(samples).back() / std::max<int64_t>(1, samples.size());
}

std::vector<int64_t> PackedRows::RowStarts(const Samples& samples) const {
  const size_t rows = samples.size();
  std::vector<int32_t> tail_words(rows);  // The limits on a row and on a bag keep these small.
  for (size_t feature = 0; feature < forms_.size(); ++feature) {
    const int32_t* lengths = samples.features[feature].lengths.data();
    const int32_t most_in_place = forms_[feature].is_plain() ? 1 : 0;
    int32_t any = 0;
#pragma omp simd reduction(| : any)
    for (size_t i = 0; i < rows; ++i) any |= lengths[i];
    if (any <= most_in_place) continue;
    const int32_t words = forms_[feature].words_per_id();
#pragma omp simd
    for (size_t i = 0; i < rows; ++i) {
      tail_words[i] += lengths[i] > most_in_place ? lengths[i] * words : 0;
    }
  }
  std::vector<int64_t> starts(rows + 1);
  for (size_t i = 0; i < rows; ++i) starts[i + 1] = tail_words[i] + fixed_words_;
  for (size_t i = 0; i < samples.kept.size(); ++i) {
    starts[i / spec_.kept.size() + 1] += WordsOfCell(samples.kept[i].size());
  }
  for (const BadRow& bad : samples.bad_rows) starts[bad.sample + 1] += kCauseWords;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

std::shared_ptr<uint32_t> PackedRows::TakeWords(int64_t count) {
  const int64_t bytes = count * kWord;
  const std::lock_guard lock(mutex_);
  // Little data takes no slab, and long rows would waste too much of one.
  bytes_taken_ += bytes;
  if (bytes_taken_ < kSlabBytes || bytes > kSlabBytes / 4) {
    const auto words = std::make_shared<std::vector<uint32_t>>(count);
    return {words, words->data()};
  }
  if (slab_ == nullptr || slab_bytes_used_ + bytes > kSlabBytes) {
    std::shared_ptr<DiskBuffer> slab = slabs_.Take();
    slab->Reserve(kSlabBytes);
    slab_ = std::move(slab);
    slab_bytes_used_ = 0;
  }
  char* first = slab_->data() + std::exchange(slab_bytes_used_, slab_bytes_used_ + bytes);
  return {slab_, reinterpret_cast<uint32_t*>(first)};
}

absl::Status PackedRows::Pack(RecordChunk& chunk, Samples& scratch) {
  std::vector<std::shared_ptr<const void>> storage;
  for (std::span<Record> rest = chunk.records; !rest.empty();) {
    const std::span<Record> piece = rest.first(std::min<size_t>(rest.size(), rows_in_piece_));
    SHOAL_RETURN_IF_ERROR(PackPiece(*chunk.decoder, piece, scratch, storage));
    rest = rest.subspan(piece.size());
  }
  chunk.storage = std::move(storage);
  chunk.decoder = shared_from_this();
  return absl::OkStatus();
}

absl::Status PackedRows::PackPiece(const RecordDecoder& decoder, std::span<Record> records,
                                   Samples& scratch,
                                   std::vector<std::shared_ptr<const void>>& storage) {
  // Such a piece stays in the cache until it is packed, and wastes little of a slab.
  constexpr int64_t kPieceWords = 50'000;
  scratch.Reset(spec_);
  SHOAL_RETURN_IF_ERROR(decoder.Decode(records, /*is_last=*/true, scratch));
  const std::vector<int64_t> starts = RowStarts(scratch);
  rows_in_piece_ = std::max<int64_t>(1, kPieceWords * std::ssize(records) / starts.back());
  const std::shared_ptr<uint32_t> words = TakeWords(starts.back());
  storage.push_back(words);
  for (FeatureBags& bags : scratch.features) {
    if (bags.borrowed.empty() || (bags.borrowed.size() == 1 && bags.ids.empty())) continue;
    for (const auto run : std::exchange(bags.borrowed, {})) {
      bags.ids.insert(bags.ids.end(), run.begin(), run.end());
    }
  }

  const size_t tasks = spec_.labels.size();
  const size_t numeric = spec_.numeric.size();
  std::vector<uint32_t*> rows(records.size());
  std::vector<uint32_t*> tails(records.size());
  std::vector<int64_t> next_ids(forms_.size());
  for (size_t first = 0; first < rows.size(); first += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, rows.size() - first);
    for (size_t i = first; i < first + count; ++i) {
      uint32_t* row = rows[i] = words.get() + starts[i];
      row[0] = std::bit_cast<uint32_t>(scratch.labels[i * tasks]);
      row[1] = std::bit_cast<uint32_t>(scratch.weights[i]);
      if (numeric > 0) std::memcpy(row + 2, &scratch.numeric[i * numeric], numeric * kWord);
      tails[i] = row + fixed_words_;
      records[i] = {{reinterpret_cast<const char*>(row),
                     static_cast<size_t>((starts[i + 1] - starts[i]) * kWord)}};
    }
    if (fixed_words_ > first_extra_) PackExtras(scratch, first, {&rows[first], count});
    // The next rows' memory is cold, and comes a little with each feature.
    const int64_t cold = starts[first + count];
    const int64_t cold_words = starts[std::min(rows.size(), first + 2 * kRowsAtOnce)] - cold;
    const int64_t features = std::ssize(forms_);
    for (int64_t feature = 0; feature < features; ++feature) {
      constexpr int64_t kWordsInLine = 16;
      for (int64_t at = cold_words * feature / features; at < cold_words * (feature + 1) / features;
           at += kWordsInLine) {
        __builtin_prefetch(words.get() + cold + at, /*rw=*/1);
      }
      const FeatureBags& bags = scratch.features[feature];
      const auto pack = [&](const auto* ids) {
        return PackBags(feature, bags, ids, next_ids[feature], first, {&rows[first], count},
                        {&tails[first], count});
      };
      next_ids[feature] =
          bags.borrowed.empty() ? pack(bags.ids.data()) : pack(bags.borrowed.front().data());
    }
  }
  for (size_t i = 0; i < scratch.kept.size(); ++i) {
    const std::string& cell = scratch.kept[i];
    uint32_t*& tail = tails[i / spec_.kept.size()];
    *tail = cell.size();
    cell.copy(reinterpret_cast<char*>(tail + 1), cell.size());
    tail += WordsOfCell(cell.size());
  }
  if (scratch.bad_rows.empty()) return absl::OkStatus();
  const auto bad_rows = std::make_shared<std::vector<BadRow>>(std::move(scratch.bad_rows));
  for (const BadRow& bad : *bad_rows) {
    const void* cause = &bad.cause;
    std::memcpy(tails[bad.sample], &cause, sizeof(cause));
    records[bad.sample].position = kBad;
  }
  storage.push_back(bad_rows);
  return absl::OkStatus();
}

void PackedRows::PackExtras(const Samples& samples, size_t first_row,
                            std::span<uint32_t* const> rows) const {
  const size_t tasks = spec_.labels.size();
  for (size_t i = 0; i < rows.size(); ++i) {
    uint32_t* word = rows[i] + first_extra_;
    for (size_t task = 1; task < tasks; ++task) {
      *word++ = std::bit_cast<uint32_t>(samples.labels[(first_row + i) * tasks + task]);
    }
    if (ReadsGroup(spec_)) std::memcpy(word, &samples.groups[first_row + i], kGroupWords * kWord);
  }
}

// `labels` are those of these rows, whose groups are appended.
void PackedRows::UnpackExtras(std::span<const uint32_t* const> rows, float* labels,
                              Samples& samples) const {
  const size_t tasks = spec_.labels.size();
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint32_t* word = rows[i] + first_extra_;
    for (size_t task = 1; task < tasks; ++task) {
      labels[i * tasks + task] = std::bit_cast<float>(*word++);
    }
    if (ReadsGroup(spec_)) std::memcpy(&samples.groups.emplace_back(), word, kGroupWords * kWord);
  }
}

// Returns the id after those of these rows.
template <typename Id>
int64_t PackedRows::PackBags(size_t feature, const FeatureBags& bags, const Id* ids,
                             int64_t next_id, size_t first_row, std::span<uint32_t* const> rows,
                             std::span<uint32_t*> tails) const {
  static constexpr Id kEmptyBag = kBag;
  const Form form = forms_[feature];
  const int32_t most_in_place = form.is_plain() ? 1 : 0;
  const int32_t* lengths = bags.lengths.data() + first_row;
  const size_t word = first_bag_ + feature;
  const Id* id = ids + next_id;
  const bool one_each = !form.weighted && std::equal(lengths, lengths + rows.size(), kOnes.data());
  if (one_each && !form.wide) {
#pragma GCC unroll 4
    for (uint32_t* row : rows) row[word] = *id++;
    return id - ids;
  }
  if (one_each) {
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i][word] = kBag + 1;
      WriteWideId(*id++, std::exchange(tails[i], tails[i] + kWideIdWords));
    }
    return id - ids;
  }
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t length = lengths[i];
    if (length <= most_in_place) {
      const Id* const choices[] = {&kEmptyBag, id};  // A branch would often be mispredicted.
      rows[i][word] = *choices[length];
    } else {
      rows[i][word] = kBag + length;
      uint32_t* tail = std::exchange(tails[i], tails[i] + length * form.words_per_id());
      if (form.wide) {
        for (int64_t k = 0; k < length; ++k) WriteWideId(id[k], tail + k * kWideIdWords);
      } else {
#pragma omp simd
        for (int64_t k = 0; k < length; ++k) tail[k] = id[k];
      }
      if (form.weighted) std::memcpy(tails[i] - length, &bags.weights[id - ids], length * kWord);
    }
    id += length;
  }
  return id - ids;
}

absl::Status PackedRows::Decode(std::span<const Record> records, bool /*is_last*/,
                                Samples& samples) const {
  constexpr size_t kPrefetchDistance = 16;
  const size_t before = samples.size();
  const size_t width = spec_.numeric.size();
  const size_t tasks = spec_.labels.size();
  float* labels = Lengthen(samples.labels, records.size() * tasks);
  float* weights = Lengthen(samples.weights, records.size());
  float* numeric = Lengthen(samples.numeric, records.size() * width);
  const uint32_t* rows[kRowsAtOnce];
  const uint32_t* tails[kRowsAtOnce];
  for (size_t first = 0; first < records.size(); first += kRowsAtOnce) {
    const size_t count = std::min(kRowsAtOnce, records.size() - first);
    for (size_t i = first; i < first + count; ++i) {
      if (first == 0) PrefetchRow(records[std::min(i + kPrefetchDistance, count - 1)].bytes);
      const std::string_view bytes = records[i].bytes;
      const auto* row = rows[i - first] = reinterpret_cast<const uint32_t*>(bytes.data());
      tails[i - first] = row + fixed_words_;
      labels[i * tasks] = std::bit_cast<float>(row[0]);
      weights[i] = std::bit_cast<float>(row[1]);
      if (width > 0) std::memcpy(numeric + i * width, row + 2, width * kWord);
      if (records[i].position != kBad) continue;
      const void* cause = nullptr;
      std::memcpy(&cause, bytes.end() - kCauseWords * kWord, sizeof(cause));
      samples.bad_rows.push_back(
          {static_cast<int64_t>(before + i), *static_cast<const absl::Status*>(cause)});
    }
    if (fixed_words_ > first_extra_) UnpackExtras({rows, count}, labels + first * tasks, samples);
    int64_t ids = 0;
    // The next rows are cold, and come a few with each feature.
    const size_t cold = std::min(kRowsAtOnce, records.size() - first - count);
    for (size_t feature = 0, fetched = 0; feature < forms_.size(); ++feature) {
      for (; fetched * forms_.size() < cold * (feature + 1); ++fetched) {
        PrefetchRow(records[first + count + fetched].bytes);
      }
      PrefetchRoom(samples.features[feature].ids);
      PrefetchRoom(samples.features[feature].lengths);
      UnpackBags(feature, {rows, count}, {tails, count}, samples.features[feature]);
      ids += std::ssize(samples.features[feature].ids);
      if (ids > kMaxIdsPerBatch) return TooManyIds();
    }
    for (size_t i = 0; i < count * spec_.kept.size(); ++i) {
      const uint32_t*& tail = tails[i / spec_.kept.size()];
      samples.kept.emplace_back(reinterpret_cast<const char*>(tail + 1), *tail);
      tail += WordsOfCell(*tail);
    }
  }
  return absl::OkStatus();
}

void PackedRows::UnpackBags(size_t feature, std::span<const uint32_t* const> rows,
                            std::span<const uint32_t*> tails, FeatureBags& bags) const {
  uint32_t heads[kRowsAtOnce];
  const size_t word = first_bag_ + feature;
  uint32_t any = 0;
#pragma GCC unroll 4
  for (size_t i = 0; i < rows.size(); ++i) any |= heads[i] = rows[i][word];
  if (any < kBag) {  // Each bag has one id.
    int64_t wide[kRowsAtOnce];
#pragma omp simd
    for (size_t i = 0; i < rows.size(); ++i) wide[i] = heads[i];
    bags.ids.insert(bags.ids.end(), wide, wide + rows.size());
    bags.lengths.insert(bags.lengths.end(), kOnes.begin(), kOnes.begin() + rows.size());
    return;
  }
  int32_t* lengths = Lengthen(bags.lengths, rows.size());
  uint32_t ids = 0;
#pragma omp simd reduction(+ : ids)
  for (size_t i = 0; i < rows.size(); ++i) {
    lengths[i] = static_cast<int32_t>(heads[i] < kBag ? 1 : heads[i] - kBag);
    ids += lengths[i];
  }
  const Form form = forms_[feature];
  if (form.wide && !form.weighted && any == kBag + 1) {  // Each bag has one wide id or none.
    static constexpr uint32_t kNoId[kWideIdWords] = {};
    int64_t wide[kRowsAtOnce];
    int64_t* id = wide;
    for (size_t i = 0; i < rows.size(); ++i) {
      const int64_t length = lengths[i];
      const uint32_t* const choices[] = {kNoId, tails[i]};
      *id = ReadWideId(choices[length]);
      id += length;
      tails[i] += length * kWideIdWords;
    }
    bags.ids.insert(bags.ids.end(), wide, id);
    return;
  }
  float* weight = form.weighted ? Lengthen(bags.weights, ids) : nullptr;
  int64_t* id = Lengthen(bags.ids, ids + 1);  // An empty bag writes an id, which the next replaces.
  for (size_t i = 0; i < rows.size(); id += lengths[i++]) {
    if (heads[i] <= kBag) {
      *id = heads[i];
      continue;
    }
    const int64_t length = lengths[i];
    const uint32_t* tail = std::exchange(tails[i], tails[i] + length * form.words_per_id());
    if (form.wide) {
      for (int64_t k = 0; k < length; ++k) id[k] = ReadWideId(tail + k * kWideIdWords);
    } else {
#pragma omp simd
      for (int64_t k = 0; k < length; ++k) id[k] = tail[k];
    }
    if (weight == nullptr) continue;
    std::memcpy(weight, tails[i] - length, length * kWord);
    weight += length;
  }
  bags.ids.pop_back();
}

}  // namespace shoal

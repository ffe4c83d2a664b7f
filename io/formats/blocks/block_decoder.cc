#include "io/formats/blocks/block_decoder.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "io/formats/limits.h"

namespace shoal {
namespace {

// So many rows at a time keep a column's values in the cache from one stage to the next.
constexpr int64_t kStripRows = 4096;
// Less work than this does not pay for starting a thread.
constexpr int64_t kLeastCellsPerThread = 50'000;

struct ColumnOutcome {
  absl::Status failure;
  std::vector<BadCell> bad;
};

void DecodeColumn(ColumnDecoder& decoder, int64_t rows, SampleBlock& block,
                  ColumnOutcome& outcome) try {
  for (int64_t first = 0; first < rows && outcome.failure.ok(); first += kStripRows) {
    outcome.failure = decoder.Decode(first, std::min(kStripRows, rows - first), block, outcome.bad);
  }
} catch (const std::bad_alloc&) {
  outcome.failure = ReaderOutOfMemory();
}

void RunOnThreads(int64_t threads, absl::FunctionRef<void()> work) {
  std::vector<std::jthread> helpers;
  try {
    while (std::ssize(helpers) + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // The threads that did start do all the work.
  }
  work();
}

// A column with one value in all rows, or for empty text with none.
class ConstantSource : public ColumnSource {
 public:
  explicit ConstantSource(const std::string& text) : count_(text.empty() ? 0 : 1) {
    column_.coded = true;
    column_.values.kind = ValueKind::kText;
    if (!text.empty()) column_.values.AddText(text);
  }

  absl::StatusOr<const TypedColumn*> Read(int64_t rows) override {
    column_.counts.resize(rows, count_);
    column_.codes.resize(rows * count_);
    return &column_;
  }

 private:
  const int32_t count_;
  TypedColumn column_;
};

}  // namespace

std::vector<int> PlacesInUse(const ColumnPlaces& places) {
  std::vector<int> used = places.labels;
  used.insert(used.end(), {places.weight, places.group, places.holdout});
  for (const auto* list :
       {&places.numeric, &places.sparse_indices, &places.ids, &places.id_weights, &places.kept}) {
    used.insert(used.end(), list->begin(), list->end());
  }
  std::erase_if(used, [&](int place) { return place == kNoColumn || places.IsConstant(place); });
  return used;
}

int64_t DecodedRowBytes(const ColumnPlaces& places) {
  constexpr int64_t kBytesPerDecodedCell = 8;
  constexpr int64_t kBytesPerKeptCell = 64;
  return kBytesPerDecodedCell * (std::ssize(PlacesInUse(places)) + 1) +
         kBytesPerKeptCell * std::ssize(places.kept);
}

absl::StatusOr<ColumnPlaces> LocateTypedColumns(const DataSpec& spec, const std::string& path,
                                                std::span<const ColumnInfo> columns) {
  std::vector<std::string> names;
  for (const ColumnInfo& column : columns) names.push_back(column.name);
  absl::StatusOr<ColumnPlaces> places = WantedColumns(spec, path).Locate(names);
  if (!places.ok()) return WithContext(places.status(), path);
  for (const int place : PlacesInUse(*places)) {
    if (columns[place].type != ColumnType::kUnreadable) continue;
    return BadInput(
        path, ": column '", names[place],
        "' holds lists of lists, or a type that Shoal cannot read; a bag is one flat list");
  }
  return places;
}

BlockDecoder::BlockDecoder(const DataSpec& spec, const ColumnPlaces& places, std::string path,
                           absl::FunctionRef<OwnedSource(int place)> open)
    : spec_(spec), path_(std::move(path)), has_weights_(places.weight != kNoColumn) {
  const auto source = [&](int place) -> OwnedSource {
    if (place == kNoColumn) return nullptr;
    if (!places.IsConstant(place)) return open(place);
    return std::make_unique<ConstantSource>(places.constants[place - places.first_constant]);
  };
  const auto add_numbers = [&](NumberUse use, size_t index, int place) {
    decoders_.push_back(NewNumberDecoder(spec, use, index, source(place)));
  };
  for (size_t i = 0; i < places.labels.size(); ++i) {
    if (places.labels[i] != kNoColumn) add_numbers(NumberUse::kLabel, i, places.labels[i]);
  }
  if (has_weights_) add_numbers(NumberUse::kSampleWeight, 0, places.weight);
  if (places.group != kNoColumn) decoders_.push_back(NewGroupDecoder(spec, source(places.group)));
  if (places.holdout != kNoColumn) {
    decoders_.push_back(
        NewHoldoutDecoder(spec, source(places.holdout), places.IsConstant(places.holdout)));
  }
  for (size_t i = 0; i < places.numeric.size(); ++i) {
    if (spec.numeric[i].width == 0) {
      add_numbers(NumberUse::kFeature, i, places.numeric[i]);
    } else if (spec.numeric[i].element == 0) {
      decoders_.push_back(
          NewVectorDecoder(spec, i, source(places.numeric[i]), source(places.sparse_indices[i])));
    }
  }
  for (size_t i = 0; i < places.ids.size(); ++i) {
    decoders_.push_back(NewIdDecoder(spec, i, source(places.ids[i]), source(places.id_weights[i])));
  }
  for (size_t i = 0; i < places.kept.size(); ++i) {
    decoders_.push_back(NewKeptDecoder(spec, i, source(places.kept[i])));
  }
}

absl::Status BlockDecoder::Decode(int64_t first_row, int64_t rows, int threads,
                                  SampleBlock& block) {
  block.Shape(spec_);
  if (!has_weights_) block.weights.clear();
  for (std::vector<float>& column : block.numeric) column.reserve(rows);
  for (BlockBags& bags : block.features) bags.low_words.reserve(rows);

  const int64_t columns = std::ssize(decoders_);
  std::vector<ColumnOutcome> outcomes(columns);
  std::atomic<int64_t> left = columns;  // From the end, since ids take longer than numbers.
  RunOnThreads(std::min({int64_t{threads}, columns, rows * columns / kLeastCellsPerThread}), [&] {
    for (int64_t i = --left; i >= 0; i = --left) {
      DecodeColumn(*decoders_[i], rows, block, outcomes[i]);
    }
  });

  std::vector<BadCell> bad;
  for (const ColumnOutcome& outcome : outcomes) {
    if (!outcome.failure.ok()) {
      return WithContext(outcome.failure,
                         Cat(path_, ", rows ", first_row + 1, " to ", first_row + rows));
    }
    bad.insert(bad.end(), outcome.bad.begin(), outcome.bad.end());
  }
  std::ranges::stable_sort(bad, {}, &BadCell::sample);
  for (const BadCell& cell : bad) {
    if (!block.bad_rows.empty() && block.bad_rows.back().sample == cell.sample) continue;
    const std::string place =
        Cat(path_, ", row ", first_row + cell.sample + 1, ", column '", *cell.column, "'");
    block.bad_rows.push_back({cell.sample, WithContext(cell.cause, place)});
  }
  block.CheckJoinedLengths(spec_, path_, first_row, rows);
  return absl::OkStatus();
}

}  // namespace shoal

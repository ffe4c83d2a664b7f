#include "engine/serving/column_request.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <utility>

#include "io/formats/blocks/column_decoders.h"

namespace shoal {
namespace {

// A shared bag counts for each candidate, and a missing vector has all its elements. So a small
// request could otherwise ask for any amount of work and memory.
constexpr int64_t kMostIdsOfRequest = int64_t{1} << 26;
constexpr int64_t kMostNumbersOfRequest = int64_t{1} << 24;

absl::Status TooManyInRequest(const std::string& column, int64_t most, const char* what) {
  return absl::OutOfRangeError(Cat("column '", column, "': the candidates have more than ", most,
                                   " ", what, " in all; send fewer at a time"));
}

// Gives a decoder a request's column, or for one row that row as often as it asks.
class RequestSource : public ColumnSource {
 public:
  explicit RequestSource(const TypedColumn& column) : column_(column) {}

  absl::StatusOr<const TypedColumn*> Read(int64_t rows) override {
    if (std::ssize(column_.counts) == rows) return &column_;
    const int32_t count = column_.counts.front();
    if (rows * (count + std::ssize(column_.values.bytes)) > kMostIdsOfRequest) {
      return absl::OutOfRangeError("the shared cell is too long for so many candidates");
    }
    repeated_ = column_;
    repeated_.coded = true;
    repeated_.counts.assign(rows, count);
    for (int64_t i = 0; i < rows * count; ++i) {
      repeated_.codes.push_back(static_cast<int32_t>(i % count));
    }
    return &repeated_;
  }

 private:
  const TypedColumn& column_;
  TypedColumn repeated_;
};

// The one or two columns that a decoder reads, such as ids and their weights.
struct SourcePair {
  SourcePair(const ColumnRequest& request, int first_place, int second_place) {
    static const TypedColumn absent = {.counts = {0}};
    const auto open = [&](int place) -> OwnedSource {
      if (place == kNoColumn) return nullptr;
      const TypedColumn& column =
          place < std::ssize(request.columns) ? request.columns[place] : absent;
      if (column.counts.size() != 1) rows = request.candidates;
      return std::make_unique<RequestSource>(column);
    };
    first = open(first_place);
    second = open(second_place);
  }

  int64_t rows = 1;
  OwnedSource first;
  OwnedSource second;
};

absl::Status BlameCell(const absl::Status& cause, const std::string& column, int64_t candidate,
                       bool is_shared) {
  return WithContext(cause,
                     Cat("column '", column, "'", is_shared ? "" : Cat(", candidate ", candidate)));
}

absl::Status RunDecoder(ColumnDecoder& decoder, int64_t rows, SampleBlock& block) {
  std::vector<BadCell> bad;
  SHOAL_RETURN_IF_ERROR(decoder.Decode(0, rows, block, bad));
  if (bad.empty()) return absl::OkStatus();
  return BlameCell(bad.front().cause, *bad.front().column, bad.front().sample, rows == 1);
}

void MakeAllBagsEmpty(BlockBags& bags) {
  bags.Clear();
  bags.length = 0;
}

int64_t MostIdsOfBag(const IdColumn& feature) {
  return feature.max_length ? feature.most_ids() : std::numeric_limits<int32_t>::max();
}

// Appends `count` bags, cut to the feature's max_length: those from `first` on, or the shared one.
void AppendBlockBags(const BlockBags& from, const IdColumn& feature, bool is_shared, int64_t first,
                     int64_t count, FeatureBags& to) {
  const int64_t most = MostIdsOfBag(feature);
  const bool is_wide = HasWideIds(feature);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t row = is_shared ? 0 : first + i;
    const int64_t end = from.Start(row + 1);
    const int64_t begin = std::max<int64_t>(from.Start(row), end - most);
    to.lengths.push_back(static_cast<int32_t>(end - begin));
    for (int64_t id = begin; id < end; ++id) {
      const uint64_t high = is_wide ? from.high_words[id] : 0;
      to.ids.push_back(static_cast<int64_t>(high << 32 | from.low_words[id]));
    }
    if (from.weights.empty()) continue;
    to.weights.insert(to.weights.end(), from.weights.begin() + begin, from.weights.begin() + end);
  }
}

}  // namespace

ColumnRequestDecoder::ColumnRequestDecoder(DataSpec spec, std::vector<bool> is_sequence)
    : spec_(std::move(spec)),
      is_sequence_(std::move(is_sequence)),
      is_shared_(spec_.features.size()) {
  spec_.labelled = false;
  own_.Shape(spec_);
  histories_.Shape(spec_);
}

absl::Status ColumnRequestDecoder::Decode(const ColumnRequest& request) {
  if (names_.empty() || request.names != names_) SHOAL_RETURN_IF_ERROR(Locate(request.names));
  SHOAL_RETURN_IF_ERROR(DecodeNumeric(request));
  for (size_t feature = 0; feature < spec_.features.size(); ++feature) {
    SHOAL_RETURN_IF_ERROR(DecodeFeature(request, feature));
  }
  if (CountIds(0, request.candidates) > kMostIdsOfRequest) {
    const auto longest = std::ranges::max_element(
        own_.features, {}, [](const BlockBags& bags) { return bags.Length(0); });
    return TooManyInRequest(spec_.features[longest - own_.features.begin()].column,
                            kMostIdsOfRequest, "ids");
  }
  return CheckJoinedLengths(request.candidates);
}

// Any other reader of the column would need the history and the item as one cell.
bool ColumnRequestDecoder::TakesAdditions(size_t feature) const {
  const std::string& column = spec_.features[feature].column;
  for (size_t i = 0; i < spec_.features.size(); ++i) {
    const IdColumn& other = spec_.features[i];
    if (other.column == column && !is_sequence_[i] && other.max_length != 0) return false;
  }
  return spec_.features[feature].keeps_target;
}

absl::Status ColumnRequestDecoder::Locate(const std::vector<std::string>& names) {
  names_.clear();
  history_places_.assign(spec_.features.size(), kNoColumn);
  std::vector<std::string> distinct = names;
  for (size_t feature = 0; feature < spec_.features.size(); ++feature) {
    const std::string& column = spec_.features[feature].column;
    if (!is_sequence_[feature] || std::ranges::count(names, column) != 2) continue;
    if (!TakesAdditions(feature)) return BadInput("column '", column, "' is given twice");
    history_places_[feature] = static_cast<int>(std::ranges::find(names, column) - names.begin());
    distinct[history_places_[feature]] = Cat("the history of ", column);
  }
  SHOAL_ASSIGN_OR_RETURN(places_, WantedColumns(spec_).Locate(distinct));
  names_ = names;
  return absl::OkStatus();
}

absl::Status ColumnRequestDecoder::DecodeNumeric(const ColumnRequest& request) {
  int64_t numbers = 0;
  for (size_t input = 0; input < spec_.numeric.size(); ++input) {
    const NumericColumn& column = spec_.numeric[input];
    if (column.element > 0) continue;
    SourcePair sources(request, places_.numeric[input], places_.sparse_indices[input]);
    if ((numbers += sources.rows * std::max(1, column.width)) > kMostNumbersOfRequest) {
      return TooManyInRequest(column.column, kMostNumbersOfRequest, "numbers");
    }
    const auto decoder =
        column.width == 0
            ? NewNumberDecoder(spec_, NumberUse::kFeature, input, std::move(sources.first))
            : NewVectorDecoder(spec_, input, std::move(sources.first), std::move(sources.second));
    SHOAL_RETURN_IF_ERROR(RunDecoder(*decoder, sources.rows, own_));
  }
  return absl::OkStatus();
}

absl::Status ColumnRequestDecoder::DecodeFeature(const ColumnRequest& request, size_t feature) {
  const auto decode = [&](SourcePair sources, SampleBlock& block) {
    const auto decoder =
        NewIdDecoder(spec_, feature, std::move(sources.first), std::move(sources.second));
    return RunDecoder(*decoder, sources.rows, block);
  };
  MakeAllBagsEmpty(own_.features[feature]);
  MakeAllBagsEmpty(histories_.features[feature]);
  if (spec_.features[feature].max_length == 0) return absl::OkStatus();

  SourcePair sources(request, places_.ids[feature], places_.id_weights[feature]);
  is_shared_[feature] = sources.rows == 1;
  if (history_places_[feature] != kNoColumn) {
    SourcePair history(request, history_places_[feature], kNoColumn);
    if (history.rows != 1) {
      return BadInput("column '", spec_.features[feature].column,
                      "' is given twice, so the first must be the one history that all share");
    }
    SHOAL_RETURN_IF_ERROR(decode(std::move(history), histories_));
  } else if (is_sequence_[feature] && is_shared_[feature] && request.candidates > 1) {
    return decode(std::move(sources), histories_);
  }
  return decode(std::move(sources), own_);
}

absl::Status ColumnRequestDecoder::CheckJoinedLengths(int64_t candidates) const {
  const auto length = [&](size_t feature, int64_t row) -> int64_t {
    return histories_.features[feature].Length(0) +
           own_.features[feature].Length(is_shared_[feature] ? 0 : row);
  };
  for (size_t index = 0; index < spec_.features.size(); ++index) {
    const IdColumn& feature = spec_.features[index];
    if (!feature.as_long_as) continue;
    const int first = *feature.as_long_as;
    for (int64_t row = 0; row < candidates; ++row) {
      if (length(index, row) == length(first, row)) continue;
      return BlameCell(
          UnequalLengths(feature, length(index, row), spec_.features[first], length(first, row)),
          feature.column, row, is_shared_[index] && is_shared_[first]);
    }
  }
  return absl::OkStatus();
}

bool ColumnRequestDecoder::has_history() const {
  return std::ranges::any_of(histories_.features,
                             [](const BlockBags& bags) { return !bags.low_words.empty(); });
}

void ColumnRequestDecoder::Histories(Samples& samples) const {
  samples.Reset(spec_);
  for (size_t i = 0; i < spec_.features.size(); ++i) {
    AppendBlockBags(histories_.features[i], spec_.features[i], true, 0, 1, samples.features[i]);
  }
}

int64_t ColumnRequestDecoder::CountIds(int64_t first, int64_t candidates) const {
  int64_t ids = 0;
  for (size_t i = 0; i < spec_.features.size(); ++i) {
    const BlockBags& bags = own_.features[i];
    ids += is_shared_[i]
               ? candidates * std::min<int64_t>(bags.Length(0), MostIdsOfBag(spec_.features[i]))
               : bags.Start(first + candidates) - bags.Start(first);
  }
  return ids;
}

void ColumnRequestDecoder::Append(int64_t first, int64_t candidates, Samples& samples) const {
  const size_t width = spec_.numeric.size();
  const size_t before = samples.numeric.size();
  samples.numeric.resize(before + candidates * width);
  for (size_t input = 0; input < width; ++input) {
    const std::vector<float>& values = own_.numeric[input];
    for (int64_t i = 0; i < candidates; ++i) {
      samples.numeric[before + i * width + input] = values[values.size() == 1 ? 0 : first + i];
    }
  }
  for (size_t i = 0; i < spec_.features.size(); ++i) {
    AppendBlockBags(own_.features[i], spec_.features[i], is_shared_[i], first, candidates,
                    samples.features[i]);
  }
  samples.weights.resize(samples.weights.size() + candidates, 1);
}

}  // namespace shoal

// Turns a predictor's requests into samples, with the code that decodes a file's rows.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/config/config.h"
#include "engine/serving/predictor.h"
#include "io/formats/text/row_decoder.h"

namespace shoal {

class RequestDecoder {
 public:
  // `config` outlives it.
  explicit RequestDecoder(const Config& config);
  RequestDecoder(const RequestDecoder&) = delete;
  RequestDecoder& operator=(const RequestDecoder&) = delete;

  const std::vector<std::string>& columns() const { return columns_; }
  // The ids that the shared fields give each sequence, as one sample.
  const Samples& histories() const { return histories_; }
  // A sample for each candidate. Its sequences have only the ids that the candidate itself gives.
  // No bag is cut to its max_length yet.
  Samples& samples() { return samples_; }

  // Drops the samples, and sets the fields that the next ones share.
  absl::Status Start(const Predictor::Request& shared);
  void DropSamples();
  absl::Status Append(const Predictor::Request& own);

 private:
  enum class Source { kNone, kShared, kOwn, kBoth };
  using NumberText = std::array<char, 32>;

  int PlaceOf(const std::string& column, bool optional);
  void PlaceSequences(const Config& config);
  absl::Status CheckJoinedLengths() const;
  absl::Status Take(const Predictor::Request& fields, Source source);
  absl::Status Missing(const std::string& column, const Predictor::Request& own) const;

  const std::vector<IdColumn>& features_;
  const DataSpec spec_;  // Without equal lengths, which hold only for a history and its addition.
  std::unordered_map<std::string_view, int> places_;
  TextLayout layout_;
  // The next six have an entry for each column, at its index in `places_`.
  std::vector<std::string> columns_;
  std::vector<bool> required_;
  std::vector<bool> holds_ids_;
  std::vector<bool> extensible_;  // A candidate may add to the shared field.
  std::vector<Source> sources_;
  std::vector<NumberText> numbers_;
  // Each column's text. Then each one's again for the sequences, which read the shared text and a
  // candidate's apart. The last cell stays empty.
  std::vector<std::string_view> cells_;
  std::vector<std::string_view> history_cells_;
  std::vector<int> sequences_;  // The features.

  const Predictor::Request* shared_ = nullptr;
  Samples samples_;
  RowDecoder decoder_;
  Samples histories_;
  RowDecoder history_decoder_;
};

}  // namespace shoal

// Turns rows of text into samples. A decoder serves one thread.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "io/formats/cells/bag_decoder.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/cells/holdout_keys.h"
#include "io/formats/cells/vector_decoder.h"
#include "io/formats/json/json_line.h"
#include "io/formats/limits.h"
#include "io/formats/row_modulus.h"
#include "io/formats/samples.h"
#include "io/formats/text/text_layout.h"

namespace shoal {

class RowDecoder {
 public:
  RowDecoder(const DataSpec& spec, Samples& samples);
  RowDecoder(const RowDecoder&) = delete;
  RowDecoder& operator=(const RowDecoder&) = delete;

  // To use it for another batch, once the samples are reset.
  void StartBatch() { ids_ = 0; }
  // Whether the last failure was that of the batch, and not of its row.
  bool is_full() const { return ids_ > kMaxIdsPerBatch; }

  absl::Status Append(std::string_view row, int64_t line, const TextLayout& layout);
  // A sample from no file: the text of each of its cells.
  absl::Status Append(std::span<const std::string_view> values, const TextLayout& layout);

 private:
  // How one numeric column is read.
  struct Number {
    size_t input;  // Its first, in DataSpec::numeric.
    bool plain;    // It has single numbers, and no missing tokens.
    // The most common values, already transformed.
    const float* counts;
    float missing;
    ValueRules rules;
    std::optional<VectorDecoder> vector;
  };
  // How one feature is read.
  struct Ids {
    bool plain;  // A cell that is no list is hashed as it stands.
    RowModulus modulus;
    BagDecoder bags;
  };

  absl::Status Split(std::string_view row, const TextLayout& layout);
  absl::Status SplitJson(std::string_view row, const TextLayout& layout);
  // `row` is the text that the cells were split from, if there is one.
  absl::Status AppendCells(std::string_view row, const TextLayout& layout);
  void AppendKept(std::string_view row, const TextLayout& layout);
  absl::Status CheckWidth(const TextLayout& layout) const;
  absl::Status AppendLabels(const TextLayout& layout);
  absl::Status AppendWeightAndGroup(const TextLayout& layout);
  absl::Status CheckHoldoutKey(const TextLayout& layout);
  absl::Status AppendNumeric(std::string_view row, const TextLayout& layout);
  absl::Status DecodeNumber(const Number& number, const TextLayout& layout, float* out);
  absl::Status AppendBags(const TextLayout& layout);
  absl::Status AppendBag(size_t index, const TextLayout& layout);
  absl::Status CheckJoinedLengths();

  const DataSpec& spec_;
  Samples& samples_;
  const ValueRules rules_;
  const HoldoutKeyReader holdout_;
  std::vector<Number> numbers_;
  std::vector<Ids> features_;
  std::vector<size_t> joined_;  // The features that have an as_long_as.
  JsonSplitter json_;
  CellSplitter row_;
  CellSplitter written_ = CellSplitter::Verbatim();
  std::vector<std::string_view> values_;  // The items of a vector.
  std::vector<std::string_view> indices_;
  int64_t ids_ = 0;
  const std::string* column_ = nullptr;  // The one being read, for the message if it fails.
};

}  // namespace shoal

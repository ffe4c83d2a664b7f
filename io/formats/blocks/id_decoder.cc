#include <arrow/result.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <forward_list>
#include <numeric>
#include <utility>

#include "io/characters.h"
#include "io/formats/blocks/column_decoders.h"
#include "io/formats/blocks/integer_hash.h"
#include "io/formats/cells/bag_decoder.h"
#include "io/formats/cells/cell_splitter.h"
#include "io/formats/id_hash.h"
#include "io/formats/limits.h"
#include "io/formats/record_source.h"
#include "io/formats/row_modulus.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

// This stands for the row of a value that is no id, several, or a bad one. Such a value is
// read again as text, so an id whose key has these very bits keeps it.
constexpr int64_t kNeedsCare = -1;

// A binary id, such as a digest, is no text, and is spelt with one character for each byte. Stored
// models hold their rows by this spelling, so it is part of the hash and must not change.
std::string SpellBinaryId(std::string_view bytes) {
  constexpr std::u16string_view kFrom0x80 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kFrom0x80.size() == 32);
  std::u16string text;
  for (const unsigned char byte : bytes) {
    text += byte >= 0x80 && byte < 0xa0 ? kFrom0x80[byte - 0x80] : static_cast<char16_t>(byte);
  }
  return arrow::util::UTF16StringToUTF8(text).ValueOrDie();
}

class IdDecoder : public ColumnDecoder {
 public:
  IdDecoder(const DataSpec& spec, size_t index, OwnedSource ids, OwnedSource weights)
      : index_(index),
        feature_(spec.features[index]),
        modulus_(RowModulus::For(feature_)),
        id_source_(std::move(ids)),
        weight_source_(std::move(weights)),
        bag_decoder_(spec, feature_) {
    const std::string marks = feature_.separator.empty()
                                  ? spec.list_separator.substr(0, 1)
                                  : Cat(feature_.separator.substr(0, 1), "({");
    std::ranges::copy(marks, marks_.begin());
  }

  absl::Status Decode(int64_t first, int64_t rows, SampleBlock& block,
                      std::vector<BadCell>& bad) override {
    SHOAL_ASSIGN_OR_RETURN(const TypedColumn* ids, ReadColumn(*id_source_, rows, feature_.column));
    const TypedColumn* weights = nullptr;
    if (weight_source_ != nullptr) {
      SHOAL_ASSIGN_OR_RETURN(weights, ReadColumn(*weight_source_, rows, feature_.weights_column));
    }
    if (!ids->coded || converted_.size() != ids->values.size()) Convert(ids->values);

    BlockBags& out = block.features[index_];
    if (first == 0) out.Clear();
    if (all_plain_ && weights == nullptr) {
      AppendPlain(*ids, rows, out);
    } else {
      AppendRowByRow(*ids, weights, first, rows, out, bad);
    }
    if (std::ssize(out.low_words) <= kMaxIdsPerBatch) return absl::OkStatus();
    return BadInput("column '", feature_.column, "': more than ", kMaxIdsPerBatch, " ids within ",
                    first + rows, " rows");
  }

 private:
  void Convert(const TypedValues& values) {
    converted_.resize(values.size());
    const auto each = [&](const auto& row_of) {
      for (size_t i = 0; i < converted_.size(); ++i) converted_[i] = row_of(i);
    };
    const bool is_signed = values.kind == ValueKind::kSigned;
    if (feature_.has_inline_weights()) {
      std::ranges::fill(converted_, kNeedsCare);
    } else if (HashesIds(feature_) && (is_signed || values.kind == ValueKind::kUnsigned)) {
      HashIntegers(values.integers, is_signed, modulus_, converted_.data());
    } else if (is_signed) {
      each([&](size_t i) { return RowOfInteger(values.integers[i]); });
    } else if (values.kind == ValueKind::kUnsigned) {
      each([&](size_t i) { return RowOfInteger(static_cast<uint64_t>(values.integers[i])); });
    } else if (values.is_real()) {
      each([&, largest = LargestExactId(values.kind)](size_t i) {
        const double x = values.reals[i];
        return x > 0 && x < largest && x == std::trunc(x) ? RowOfInteger(static_cast<int64_t>(x))
                                                          : kNeedsCare;
      });
    } else if (values.kind == ValueKind::kText) {
      ConvertTexts(values);
    } else {
      TypedValues::Digits digits;
      each([&](size_t i) { return RowOfText(values.Spell(i, digits), /*may_be_special=*/true); });
    }
    if (const ValueRules& rules = bag_decoder_.rules(); rules.has_missing_tokens()) {
      TypedValues::Digits digits;
      each([&](size_t i) {
        const bool missing = rules.IsMissingToken(values.Spell(i, digits), DecimalMark::kPoint);
        return missing ? kNeedsCare : converted_[i];
      });
    }
    // Of all values, only -1 has a sign bit that adding 1 clears. SSE2 cannot compare 64 bits.
    static_assert(kNeedsCare == -1);
    uint64_t signs = 0;
    const int64_t* rows = converted_.data();
    const size_t count = converted_.size();
#pragma omp simd reduction(| : signs)
    for (size_t i = 0; i < count; ++i) {
      const auto bits = static_cast<uint64_t>(rows[i]);
      signs |= bits & ~(bits + 1);
    }
    all_plain_ = signs >> 63 == 0;
  }

  // Flattened, since the compiler would otherwise call the hash.
  [[gnu::flatten]] void ConvertTexts(const TypedValues& values) {
    const bool special = HasSpecialByte(values.bytes);  // One look mostly spares each text its own.
    for (size_t i = 0; i < converted_.size(); ++i) {
      converted_[i] = RowOfText(values.TextAt(i), special);
    }
  }

  template <typename Integer>
  int64_t RowOfInteger(Integer id) const {
    if (HashesIds(feature_)) {
      char text[20];
      return modulus_.Of(HashText({text, std::to_chars(text, std::end(text), id).ptr}));
    }
    const auto bits = static_cast<uint64_t>(id);
    if (bits < static_cast<uint64_t>(feature_.rows)) return static_cast<int64_t>(id);
    if (feature_.mapping == IdMapping::kIndex) return kNeedsCare;
    return std::cmp_less(id, 0) ? feature_.rows - 1 - modulus_.Of(~bits) : modulus_.Of(bits);
  }

  bool HasSpecialByte(std::string_view text) const {
    const int8_t list = marks_[0];
    const int8_t bracket = marks_[1];
    const int8_t brace = marks_[2];
    uint8_t special = 0;
#pragma omp simd reduction(| : special)
    for (size_t i = 0; i < text.size(); ++i) {
      const auto c = static_cast<int8_t>(text[i]);  // Bytes beyond ASCII are negative.
      special |= (c <= ' ') | (c > '~') | (c == '[') | (c == list) | (c == bracket) | (c == brace);
    }
    return special != 0;
  }

  int64_t RowOfText(std::string_view id, bool may_be_special) const {
    if (id.empty() || id.ends_with(".0") || (may_be_special && HasSpecialByte(id)))
      return kNeedsCare;
    if (HashesIds(feature_)) return modulus_.Of(HashText(id));
    return ParseId(id, DecimalMark::kPoint, feature_).value_or(kNeedsCare);
  }

  void AppendPlain(const TypedColumn& ids, int64_t rows, BlockBags& out) const {
    const size_t count = out.AppendLengths(std::span(ids.counts).first(rows));
    AppendWords<0>(ids, count, out.low_words);
    if (HasWideIds(feature_)) AppendWords<32>(ids, count, out.high_words);
  }

  template <int kShift>
  void AppendWords(const TypedColumn& ids, size_t count, std::vector<uint32_t>& words) const {
    uint32_t* to = Lengthen(words, count);
    const int64_t* rows_of = converted_.data();
    const int32_t* codes = ids.codes.data();
    if (ids.coded) {
      for (size_t i = 0; i < count; ++i) to[i] = rows_of[codes[i]] >> kShift;
      return;
    }
#pragma omp simd
    for (size_t i = 0; i < count; ++i) to[i] = rows_of[i] >> kShift;
  }

  void AppendRowByRow(const TypedColumn& ids, const TypedColumn* weights, int64_t first,
                      int64_t rows, BlockBags& out, std::vector<BadCell>& bad) {
    bags_.Truncate(0);
    size_t id = 0;
    size_t weight = 0;
    for (int64_t row = 0; row < rows; id += ids.counts[row++]) {
      const size_t before = bags_.ids.size();
      for (int32_t i = 0; i < ids.counts[row]; ++i) {
        bags_.ids.push_back(converted_[ids.Lookup(id + i)]);
      }
      if (weights == nullptr &&
          std::count(bags_.ids.begin() + before, bags_.ids.end(), kNeedsCare) == 0) {
        bags_.lengths.push_back(ids.counts[row]);
        continue;
      }
      bags_.ids.resize(before);
      const std::string* column = &feature_.column;
      absl::Status status = AppendIds(ids, id, ids.counts[row]);
      if (weights != nullptr) {
        if (status.ok()) {
          column = &feature_.weights_column;
          status = AppendWeights(*weights, weight, weights->counts[row]);
        }
        weight += weights->counts[row];
      }
      if (status.ok()) continue;
      bad.push_back({first + row, column, std::move(status)});
      bags_.Truncate(row);
      bags_.lengths.push_back(0);
    }
    out.Append(bags_, feature_);
  }

  absl::Status AppendIds(const TypedColumn& ids, size_t first, int32_t count) {
    for (int32_t i = 0; ids.values.is_real() && i < count; ++i) {
      const size_t at = ids.Lookup(first + i);
      if (!(std::abs(ids.values.reals[at]) >= LargestExactId(ids.values.kind))) continue;
      TypedValues::Digits digits;
      return BadInput("id ", ids.values.Spell(at, digits), " of table '", feature_.table,
                      "' is stored as a float, which may have rounded it; store the column as "
                      "integers or text");
    }
    SHOAL_ASSIGN_OR_RETURN(const BagDecoder::Items items, ItemsOf(ids, first, count));
    return bag_decoder_.AppendIds(items, DecimalMark::kPoint, bags_);
  }

  absl::Status AppendWeights(const TypedColumn& weights, size_t first, int32_t count) {
    SHOAL_ASSIGN_OR_RETURN(const BagDecoder::Items items, ItemsOf(weights, first, count));
    return bag_decoder_.AppendWeights(items, DecimalMark::kPoint, bags_);
  }

  // A list's values are whole items, while a single value may spell out several.
  absl::StatusOr<BagDecoder::Items> ItemsOf(const TypedColumn& column, size_t first,
                                            int32_t count) {
    digits_.resize(count);
    texts_.clear();
    for (int32_t i = 0; i < count; ++i) {
      texts_.push_back(column.values.Spell(column.Lookup(first + i), digits_[i]));
    }
    if (column.values.kind != ValueKind::kText && (column.is_list || count == 0)) return texts_;
    binary_ids_.clear();
    for (std::string_view& text : texts_) {
      if (!IsUtf8(text)) text = binary_ids_.emplace_front(SpellBinaryId(text));
    }
    cleaner_.Adopt(texts_);
    if (column.is_list || count == 0) return cleaner_.cells();
    return bag_decoder_.Split(cleaner_.cells().front());
  }

  const size_t index_;
  const IdColumn& feature_;
  const RowModulus modulus_;
  const OwnedSource id_source_;
  const OwnedSource weight_source_;
  std::array<int8_t, 3> marks_ = {};  // More bytes with which a text may be more than one plain id.

  std::vector<int64_t> converted_;  // One row or key for each of the column's values.
  bool all_plain_ = true;

  BagDecoder bag_decoder_;
  CellSplitter cleaner_;
  FeatureBags bags_;
  std::vector<TypedValues::Digits> digits_;
  std::vector<std::string_view> texts_;
  std::forward_list<std::string> binary_ids_;  // Spellings that `texts_` may point to.
};

}  // namespace

std::unique_ptr<ColumnDecoder> NewIdDecoder(const DataSpec& spec, size_t index, OwnedSource ids,
                                            OwnedSource weights) {
  return std::make_unique<IdDecoder>(spec, index, std::move(ids), std::move(weights));
}

}  // namespace shoal

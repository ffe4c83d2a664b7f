// Uses the library's page-level reader: Arrow's arrays would copy every value once more, and spell
// out a dictionary's values for each row.
#include "io/formats/parquet/parquet_column.h"

#include <arrow/util/decimal.h>
#include <arrow/util/float16.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <numeric>
#include <utility>

#include "io/formats/columnar/columnar_reader.h"
#include "io/formats/columnar/spelling.h"
#include "io/formats/limits.h"

namespace shoal {
namespace {

constexpr int64_t kLevelsAtOnce = 4096;
constexpr int64_t kLongValuesAtOnce = 32;

absl::Status DamagedParquet(std::string_view detail) {
  return Damaged(DataFormat::kParquet, detail);
}

int64_t TicksPerSecond(const parquet::LogicalType& type) {
  using Unit = parquet::LogicalType::TimeUnit;
  const auto unit = static_cast<const parquet::TimestampLogicalType&>(type).time_unit();
  return unit == Unit::MILLIS ? 1'000 : unit == Unit::MICROS ? 1'000'000 : 1'000'000'000;
}

ValueKind KindOfColumn(const parquet::ColumnDescriptor& column) {
  const parquet::LogicalType& type = *column.logical_type();
  switch (column.physical_type()) {
    case parquet::Type::BOOLEAN:
      return ValueKind::kBoolean;
    case parquet::Type::INT32:
    case parquet::Type::INT64:
      if (type.is_decimal() || type.is_date() || type.is_timestamp()) return ValueKind::kText;
      return type.is_int() && !static_cast<const parquet::IntLogicalType&>(type).is_signed()
                 ? ValueKind::kUnsigned
                 : ValueKind::kSigned;
    case parquet::Type::FLOAT:
      return ValueKind::kFloat32;
    case parquet::Type::DOUBLE:
      return ValueKind::kFloat64;
    default:
      return type.is_float16() ? ValueKind::kFloat32 : ValueKind::kText;
  }
}

void AddBytes(const parquet::ColumnDescriptor& column, const uint8_t* bytes, size_t size,
              TypedValues& to) {
  const parquet::LogicalType& type = *column.logical_type();
  const std::string_view text(reinterpret_cast<const char*>(bytes), size);
  if (type.is_decimal()) {
    PARQUET_ASSIGN_OR_THROW(const auto number,
                            arrow::Decimal256::FromBigEndian(bytes, static_cast<int>(size)));
    to.AddText(SpellDecimal(number, column.type_scale()));
  } else if (type.is_float16()) {
    to.reals.push_back(arrow::util::Float16::FromLittleEndian(bytes).ToFloat());
  } else if (type.is_UUID()) {
    to.AddText(SpellUuid(text));
  } else {
    to.AddText(text);
  }
}

// Grows the arrays once, which is several times as fast as for each short text.
void AddTexts(std::span<const parquet::ByteArray> texts, TypedValues& to) {
  size_t end = to.bytes.size();
  size_t added = 0;
  for (const parquet::ByteArray& text : texts) added += text.len;
  to.bytes.resize(end + added);
  to.ends.resize(to.ends.size() + texts.size());
  char* bytes = to.bytes.data();
  size_t* ends = to.ends.data() + to.ends.size() - texts.size();
  for (const parquet::ByteArray& text : texts) {
    if (text.len >= 8 &&
        text.len <= 16) {  // As most ids are. A call would cost more than the copy.
      std::memcpy(bytes + end, text.ptr, 8);
      std::memcpy(bytes + end + text.len - 8, text.ptr + text.len - 8, 8);
    } else {
      std::copy_n(reinterpret_cast<const char*>(text.ptr), text.len, bytes + end);
    }
    *ends++ = end += text.len;
  }
}

template <typename T>
void AddValues(const parquet::ColumnDescriptor& column, const T* values, int64_t count,
               TypedValues& to) {
  const parquet::LogicalType& type = *column.logical_type();
  const std::span<const T> all(values, count);
  if constexpr (std::is_floating_point_v<T>) {
    to.reals.insert(to.reals.end(), all.begin(), all.end());
  } else if constexpr (std::is_same_v<T, parquet::ByteArray>) {
    if (type.is_decimal()) {
      for (const T& value : all) AddBytes(column, value.ptr, value.len, to);
    } else {
      AddTexts(all, to);
    }
  } else if constexpr (std::is_same_v<T, parquet::FixedLenByteArray>) {
    for (const T& value : all) AddBytes(column, value.ptr, column.type_length(), to);
  } else if constexpr (std::is_same_v<T, parquet::Int96>) {
    for (const T& value : all) {
      to.AddText(SpellTime(parquet::Int96GetMicroSeconds(value), 1'000'000));
    }
  } else if (to.kind == ValueKind::kText) {
    for (const int64_t value : all) {
      to.AddText(type.is_decimal() ? SpellDecimal(value, column.type_scale())
                 : type.is_date()  ? SpellDate(value)
                                   : SpellTime(value, TicksPerSecond(type)));
    }
  } else if (to.kind == ValueKind::kUnsigned && sizeof(T) == sizeof(uint32_t)) {
    for (const T value : all) to.integers.push_back(static_cast<uint32_t>(value));
  } else {
    to.integers.insert(to.integers.end(), all.begin(), all.end());
  }
}

// Turns levels into rows. The values' type is left to ReadLevels.
class ParquetColumn : public ParquetSource {
 public:
  ParquetColumn(std::shared_ptr<parquet::ColumnReader> reader, bool may_be_long)
      : reader_(std::move(reader)), descriptor_(*reader_->descr()) {
    column_.is_list = descriptor_.max_repetition_level() > 0;
    column_.coded = reader_->GetExposedEncoding() == parquet::ExposedEncoding::DICTIONARY;
    column_.values.kind = KindOfColumn(descriptor_);
    column_.values.intervals = descriptor_.logical_type()->is_interval();
    if (may_be_long && !column_.coded) levels_at_once_ = kLongValuesAtOnce;
  }

  int64_t RowsWithin(int64_t most, int64_t bytes) override {
    DropRows(std::exchange(rows_given_, 0));
    const std::vector<int32_t>& counts = column_.counts;
    int64_t rows = 0;
    for (size_t value = 0; rows < most && bytes > 0; value += counts[rows++]) {
      if (!Holds(rows + 1) && !Fill(rows + 1, most).ok()) return rows + 1;
      bytes -= counts[rows] * static_cast<int64_t>(sizeof(int64_t));
      if (column_.values.kind != ValueKind::kText) continue;
      for (int32_t i = 0; i < counts[rows]; ++i) {
        bytes -= std::ssize(column_.values.TextAt(column_.Lookup(value + i)));
      }
    }
    return rows;
  }

  absl::StatusOr<const TypedColumn*> Read(int64_t rows) override {
    DropRows(std::exchange(rows_given_, rows));
    SHOAL_RETURN_IF_ERROR(Fill(rows, rows));
    return &column_;
  }

 protected:
  // Adds to the column's values or codes, and returns the number of levels.
  virtual int64_t ReadLevels(int64_t count) = 0;

  const std::shared_ptr<parquet::ColumnReader> reader_;
  const parquet::ColumnDescriptor& descriptor_;
  TypedColumn column_;
  std::vector<int16_t> definitions_ = std::vector<int16_t>(kLevelsAtOnce);
  std::vector<int16_t> repetitions_ = std::vector<int16_t>(kLevelsAtOnce);

 private:
  size_t ValuesHeld() const { return column_.coded ? column_.codes.size() : column_.values.size(); }

  void DropRows(int64_t rows) {
    if (rows == 0) return;
    std::vector<int32_t>& counts = column_.counts;
    const size_t values =
        ValuesHeld() - std::reduce(counts.begin() + rows, counts.end(), size_t{0});
    counts.erase(counts.begin(), counts.begin() + rows);
    if (!column_.coded) return column_.values.DropFirst(values);
    column_.codes.erase(column_.codes.begin(),
                        column_.codes.begin() + static_cast<int64_t>(values));
  }

  // A list is known to be whole only when the next has begun.
  bool Holds(int64_t rows) const {
    return std::ssize(column_.counts) >= rows + (column_.is_list ? 1 : 0);
  }

  // Reads until it holds `rows`, and single values no further than `most`. A failure repeats.
  absl::Status Fill(int64_t rows, int64_t most) {
    try {
      if (failure_.ok()) failure_ = ReadRows(rows, most);
    } catch (const std::bad_alloc&) {
      failure_ = ReaderOutOfMemory();
    } catch (const std::exception& failure) {
      failure_ = DamagedParquet(failure.what());
    }
    return failure_;
  }

  absl::Status ReadRows(int64_t rows, int64_t most) {
    while (!Holds(rows) && reader_->HasNext()) {
      const size_t before = ValuesHeld();
      const int64_t levels = ReadLevels(
          column_.is_list ? levels_at_once_
                          : std::min(levels_at_once_, most - std::ssize(column_.counts)));
      SHOAL_ASSIGN_OR_RETURN(const size_t values, CountValues(levels));
      if (levels == 0 || values != ValuesHeld() - before) {
        return DamagedParquet("a page has too few values");
      }
      if (column_.coded && !AreInDictionary(before)) {
        return DamagedParquet("a value is not in the dictionary");
      }
      if (std::cmp_greater(ValuesHeld(), kMaxIdsPerBatch)) return TooManyIds();
    }
    if (std::ssize(column_.counts) >= rows) return absl::OkStatus();
    return DamagedParquet("the column ends before its row group");
  }

  bool AreInDictionary(size_t first_code) const {
    const int32_t* codes = column_.codes.data();
    const size_t end = column_.codes.size();
    const auto entries = static_cast<uint32_t>(column_.values.size());
    int32_t outside = 0;
#pragma omp simd reduction(+ : outside)
    for (size_t i = first_code; i < end; ++i) {
      outside += static_cast<uint32_t>(codes[i]) >= entries ? 1 : 0;
    }
    return outside == 0;
  }

  absl::StatusOr<size_t> CountValues(int64_t levels) {
    const int16_t defined = descriptor_.max_definition_level();
    std::vector<int32_t>& counts = column_.counts;
    size_t values = 0;
    if (!column_.is_list) {
      counts.resize(counts.size() + levels);
      int32_t* count = counts.data() + counts.size() - levels;
      const int16_t* level = definitions_.data();
      int32_t present = 0;
#pragma omp simd reduction(+ : present)
      for (int64_t i = 0; i < levels; ++i) {
        count[i] = level[i] == defined ? 1 : 0;
        present += count[i];
      }
      return present;
    }
    for (int64_t i = 0; i < levels; ++i) {
      if (repetitions_[i] == 0 || counts.empty()) counts.push_back(0);
      if (definitions_[i] != defined) continue;
      ++values;
      if (++counts.back() > kMaxBagLength) return BagTooLong();
    }
    return values;
  }

  int64_t levels_at_once_ = kLevelsAtOnce;
  int64_t rows_given_ = 0;
  absl::Status failure_;
};

template <typename Physical>
class PhysicalColumn : public ParquetColumn {
 public:
  using ParquetColumn::ParquetColumn;

 private:
  using T = typename Physical::c_type;

  int64_t ReadLevels(int64_t count) override {
    auto& reader = static_cast<parquet::TypedColumnReader<Physical>&>(*reader_);
    int64_t values = 0;
    if (!column_.coded) {
      const int64_t levels = reader.ReadBatch(count, definitions_.data(), repetitions_.data(),
                                              buffer_.data(), &values);
      AddValues(descriptor_, buffer_.data(), values, column_.values);
      return levels;
    }
    const size_t before = column_.codes.size();
    column_.codes.resize(before + count);
    const T* dictionary = nullptr;
    int32_t entries = 0;
    const int64_t levels =
        reader.ReadBatchWithDictionary(count, definitions_.data(), repetitions_.data(),
                                       &column_.codes[before], &values, &dictionary, &entries);
    column_.codes.resize(before + values);
    if (column_.values.size() == 0) AddValues(descriptor_, dictionary, entries, column_.values);
    return levels;
  }

  std::array<T, kLevelsAtOnce> buffer_;
};

}  // namespace

ColumnType TypeOfColumn(const parquet::ColumnDescriptor& column) {
  const parquet::LogicalType& type = *column.logical_type();
  if (column.max_repetition_level() > 1) return ColumnType::kUnreadable;
  if (type.is_time() || type.is_interval()) return ColumnType::kDuration;
  if (type.is_date() || type.is_timestamp() || column.physical_type() == parquet::Type::INT96) {
    return ColumnType::kTime;
  }
  const ValueKind kind = KindOfColumn(column);
  if (kind == ValueKind::kFloat32) return ColumnType::kFloat32;
  const bool has_fractions = type.is_decimal() ? column.type_scale() > 0 : IsReal(kind);
  return has_fractions ? ColumnType::kFloat : ColumnType::kOther;
}

std::unique_ptr<ParquetSource> OpenParquetColumn(parquet::RowGroupReader& group, int column,
                                                 bool may_be_long) {
  auto reader = group.ColumnWithExposeEncoding(column, parquet::ExposedEncoding::DICTIONARY);
  const auto as = [&]<typename Physical>(Physical) -> std::unique_ptr<ParquetSource> {
    return std::make_unique<PhysicalColumn<Physical>>(std::move(reader), may_be_long);
  };
  switch (reader->type()) {
    case parquet::Type::BOOLEAN:
      return as(parquet::BooleanType());
    case parquet::Type::INT32:
      return as(parquet::Int32Type());
    case parquet::Type::INT64:
      return as(parquet::Int64Type());
    case parquet::Type::INT96:
      return as(parquet::Int96Type());
    case parquet::Type::FLOAT:
      return as(parquet::FloatType());
    case parquet::Type::DOUBLE:
      return as(parquet::DoubleType());
    case parquet::Type::BYTE_ARRAY:
      return as(parquet::ByteArrayType());
    default:
      return as(parquet::FLBAType());
  }
}

}  // namespace shoal

// A Parquet, ORC or Arrow file with the columns `id` and `vector`.
#include <algorithm>
#include <utility>
#include <vector>

#include "io/formats/blocks/block_decoder.h"
#include "io/formats/columnar/columnar_source.h"
#include "io/vectors/vector_file.h"

namespace shoal {
namespace {

constexpr char kIdColumn[] = "id";
constexpr char kVectorColumn[] = "vector";

// The first feature gives VectorId::mapped, and the last VectorId::key.
DataSpec SpecOfIds(const VectorSpec& spec) {
  DataSpec ids = {.list_separator = spec.list_separator, .labelled = false};
  ids.features = {{.column = kIdColumn,
                   .table = spec.feature.table,
                   .rows = spec.feature.rows,
                   .mapping = spec.feature.mapping,
                   .separator = spec.feature.separator}};
  if (spec.feature.mapping == IdMapping::kHash || spec.feature.mapping == IdMapping::kModulo) {
    ids.features.push_back(ids.features.front());
    ids.features.back().mapping = IdMapping::kKey;
  }
  return ids;
}

int64_t OnlyIdOf(const BlockBags& bags, int64_t row) {
  const uint64_t high = bags.high_words.empty() ? 0 : bags.high_words[row];
  return static_cast<int64_t>(high << 32 | bags.low_words[row]);
}

class VectorColumns : public VectorFile {
 public:
  VectorColumns(const VectorSpec& spec, DataFormat format)
      : path_(spec.path), dim_(spec.dim), format_(format), ids_(SpecOfIds(spec)) {}

  absl::Status Locate() {
    SHOAL_ASSIGN_OR_RETURN(const ColumnarSource source,
                           OpenColumnarSource(format_, path_, nullptr));
    rows_ = source.group_starts.back();
    DataSpec both = ids_;
    both.numeric = {{.column = kVectorColumn, .width = dim_}};
    SHOAL_ASSIGN_OR_RETURN(id_places_, LocateTypedColumns(both, path_, source.reader->columns));
    vector_place_ = std::exchange(id_places_.numeric, {}).front();
    id_places_.sparse_indices.clear();
    if (!id_places_.IsConstant(vector_place_)) return absl::OkStatus();
    return BadInput(path_, ": there is no column '", kVectorColumn, "'");
  }

  int64_t rows() const override { return rows_; }
  bool is_matrix() const override { return false; }

  absl::Status ReadIds(IdSink sink) override {
    SampleBlock block;
    std::vector<VectorId> ids;
    const auto open = [&](ColumnarReader& reader) {
      return std::make_unique<BlockDecoder>(ids_, id_places_, path_,
                                            [&](int place) { return reader.OpenColumn(place); });
    };
    const auto read = [&](BlockDecoder& decoder, int64_t first, int64_t rows) {
      SHOAL_RETURN_IF_ERROR(decoder.Decode(first, rows, /*threads=*/1, block));
      if (!block.bad_rows.empty()) return block.bad_rows.front().cause;
      const BlockBags& mapped = block.features.front();
      ids.clear();
      for (int64_t row = 0; row < rows; ++row) {
        if (const uint32_t count = mapped.Start(row + 1) - mapped.Start(row); count != 1) {
          return BadCellAt(first + row, kIdColumn,
                           count == 0 ? "the id is null or empty"
                                      : Cat("the cell is a bag of ", count, " ids, not one id"));
        }
        ids.push_back(
            {OnlyIdOf(mapped, row), static_cast<uint64_t>(OnlyIdOf(block.features.back(), row))});
      }
      return sink(first, ids);
    };
    return ReadGroups(0, rows_, PlacesInUse(id_places_), open, read);
  }

  absl::Status ReadVectors(int64_t begin, int64_t end, VectorSink sink) override {
    std::vector<double> values;
    const auto open = [&](ColumnarReader& reader) { return reader.OpenColumn(vector_place_); };
    const auto read = [&](ColumnSource& source, int64_t first, int64_t rows) {
      const absl::StatusOr<const TypedColumn*> cells = ReadColumn(source, rows, kVectorColumn);
      SHOAL_RETURN_IF_ERROR(WithContext(cells.status(), path_));
      const TypedColumn& column = **cells;
      if (!column.values.is_real() && column.values.size() > 0) {
        return BadInput(path_, ": column '", kVectorColumn, "' must hold lists of floats");
      }
      for (int64_t row = 0; row < rows; ++row) {
        if (column.counts[row] == dim_) continue;
        return BadCellAt(first + row, kVectorColumn,
                         column.counts[row] == 0
                             ? "the vector is null or empty"
                             : Cat("the table's dim is ", dim_, ", but the vector has ",
                                   column.counts[row], " values that are not null"));
      }
      values.resize(rows * dim_);
      for (size_t i = 0; i < values.size(); ++i) values[i] = column.values.reals[column.Lookup(i)];
      return sink(first, values);
    };
    return ReadGroups(begin, end, {vector_place_}, open, read);
  }

 private:
  absl::Status BadCellAt(int64_t row, const char* column, const std::string& cause) const {
    return BadInput(path_, ", row ", NumberOf(row), ", column '", column, "': ", cause);
  }

  // Goes through the groups that have rows from `begin` to `end`. What `open` returns for a group,
  // `read` gets with each of its blocks.
  absl::Status ReadGroups(int64_t begin, int64_t end, const std::vector<int>& used,
                          const auto& open, const auto& read) const {
    SHOAL_ASSIGN_OR_RETURN(const ColumnarSource source,
                           OpenColumnarSource(format_, path_, nullptr));
    const std::vector<int64_t>& starts = source.group_starts;
    if (starts.back() != rows_) return BadInput(path_, ": the file changed while it was read");
    const int64_t most = std::min(kMostRowsReadAhead, kValuesPerBlock / dim_);
    return source.Try([&] {
      for (size_t group = 0; group + 1 < starts.size(); ++group) {
        const int64_t stop = std::min(starts[group + 1], end);
        if (stop <= std::max(starts[group], begin)) continue;
        source.reader->StartGroup(group, used);
        const auto columns = open(*source.reader);
        for (int64_t first = starts[group]; first < stop;) {
          const int64_t rows = source.reader->TakeRows(std::min(stop - first, most));
          SHOAL_RETURN_IF_ERROR(read(*columns, first, rows));
          first += rows;
        }
      }
      return absl::OkStatus();
    });
  }

  const std::string path_;
  const int dim_;
  const DataFormat format_;
  const DataSpec ids_;
  ColumnPlaces id_places_;
  int vector_place_ = kNoColumn;
  int64_t rows_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<VectorFile>> VectorFile::OpenColumns(const VectorSpec& spec,
                                                                    DataFormat format) {
  auto file = std::make_unique<VectorColumns>(spec, format);
  SHOAL_RETURN_IF_ERROR(file->Locate());
  return file;
}

}  // namespace shoal

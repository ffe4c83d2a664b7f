#include "engine/saved/tensors/weights.h"

#include <algorithm>
#include <cstring>

#include "engine/saved/tensors/keyed_tensors.h"
#include "kernels/dense/copy_matrix.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/quantized/quantized_weights.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

void CopyBlock(const Matrix& from, const Matrix& to) {
  if (to.type == from.type) return CopyMatrix{from, to}.RunOnCpu();
  VisitStorage(from.type, [&]<typename S>() {
    for (int64_t row = 0; row < from.rows; ++row) {
      const S* values = from.At<S>(row);
      float* wide = to.At<float>(row);
#pragma omp simd
      for (int64_t col = 0; col < from.cols; ++col) wide[col] = Load(values + col);
    }
  });
}

// The store checks whole chunks, so those at a window's ends are read twice. This keeps them few.
constexpr int64_t kWindowValues = 1 << 24;

// Rows of a dense tensor in fp32, and their codes if they came from any.
class DenseRows {
 public:
  DenseRows(int64_t rows, int64_t cols) : values_(rows * cols), weights_{rows, cols} {}

  Matrix values() { return FloatMatrix(values_.data(), weights_.outputs, weights_.inputs); }
  const std::vector<std::byte>& packed() const { return packed_; }

  // Where to put codes that Unpack then reads.
  Matrix Codes(int group) {
    weights_.group = group;
    packed_.resize(weights_.packed_bytes());
    weights_.packed = packed_.data();
    return {packed_.data(), DType::kByte, weights_.outputs, weights_.row_bytes(),
            weights_.row_bytes()};
  }
  void Unpack() { UnpackWeights{weights_, values()}.RunOnCpu(); }
  void Quantize(const Matrix& from, int group) {
    Codes(group);
    QuantizeWeights{from, weights_}.RunOnCpu();
    Unpack();
  }

  // The first row with a value that is not finite.
  std::optional<int64_t> BadRow() const {
    const auto bad = std::ranges::find_if(values_, [](float x) { return !std::isfinite(x); });
    if (bad == values_.end()) return std::nullopt;
    return (bad - values_.begin()) / weights_.inputs;
  }

 private:
  std::vector<float> values_;
  std::vector<std::byte> packed_;
  QuantizedWeights weights_;
};

absl::Status UnstorableWeight(const DenseTensor& tensor, int64_t row, const float* values,
                              std::string_view type) {
  const float worst = *std::max_element(values, values + tensor.cols, [](float a, float b) {
    return !std::isnan(a) && (std::isnan(b) || std::abs(a) < std::abs(b));
  });
  return BadInput("row ", row, " of ", tensor.name, " holds ", worst, ", which ", type,
                  " cannot hold; export an earlier checkpoint");
}

}  // namespace

StoredTensor AsStoredTensor(const DenseTensor& tensor, Precision dense, int group) {
  const auto& [name, rows, cols, quantizable] = tensor;
  if (dense == Precision::kInt4 && quantizable) {
    return {name, DType::kByte, rows, QuantizedWeights{rows, cols, group}.row_bytes()};
  }
  return {name, dense == Precision::kBf16 ? DType::kBf16 : DType::kFp32, rows, cols};
}

absl::StatusOr<const StoredTensor*> FindTensor(const TensorStore& store, const std::string& name,
                                               DType type, int64_t rows, int64_t cols) {
  const StoredTensor* tensor = store.Find(name);
  if (tensor != nullptr && tensor->type == type && tensor->rows == rows && tensor->cols == cols) {
    return tensor;
  }
  return BadInput(store.folder().string(), " does not match its own config, which needs ", name,
                  " as ", DTypeName(type), " [", rows, ", ", cols, "]; it has ",
                  tensor == nullptr
                      ? "no such tensor"
                      : Cat(DTypeName(tensor->type), " [", tensor->rows, ", ", tensor->cols, "]"));
}

absl::Status ReadRows(TensorStore& store, const StoredTensor& tensor, int64_t first_row,
                      const Matrix& rows) {
  SHOAL_CHECK(rows.cols == tensor.cols && (rows.type == tensor.type || rows.type == DType::kFp32));
  return store.Read(tensor, {.first_row = first_row, .rows = rows.rows, .cols = rows.cols},
                    [&](int64_t row, int64_t col, const Matrix& block) {
                      CopyBlock(block, rows.Block(row - first_row, col, block.rows, block.cols));
                      return absl::OkStatus();
                    });
}

StoredTensor ExportedTableTensor(const TableSpec& table, RowType type) {
  const DType plain = type == RowType::kFp16 ? DType::kFp16 : DType::kFp32;
  return {.name = TableTensorName(table),
          .type = IsPacked(type) ? DType::kByte : plain,
          .rows = table.rows,
          .cols = IsPacked(type) ? RowBytes(type, table.dim) : table.dim};
}

absl::StatusOr<TableReader> TableReader::Open(TensorStore& store, const TableSpec& table) {
  TableReader reader(store);
  reader.dim_ = table.dim;
  SHOAL_ASSIGN_OR_RETURN(const int64_t rows, CountStoredRows(store, table));
  const auto find = [&](std::string_view part, DType type, int64_t cols) {
    return FindTensor(store, TableTensorName(table, part), type, rows, cols);
  };
  const Manifest& manifest = store.manifest();
  if (manifest.kind == Manifest::Kind::kExport) {
    const std::optional<RowType> type = RowTypeNamed(manifest.table_type);
    if (!type) {
      return BadInput(store.folder().string(), " has tables of the unknown type '",
                      manifest.table_type, "'");
    }
    if (IsPacked(*type)) reader.packed_type_ = type;
    const StoredTensor expected = ExportedTableTensor(table, *type);
    SHOAL_ASSIGN_OR_RETURN(reader.weight_, find("weight", expected.type, expected.cols));
    return reader;
  }
  const bool has_codes = table.dtype == DType::kInt8;
  SHOAL_ASSIGN_OR_RETURN(reader.weight_,
                         find("weight", has_codes ? DType::kByte : table.dtype, table.dim));
  if (has_codes) {
    SHOAL_ASSIGN_OR_RETURN(reader.scale_, find("scale", DType::kFp32, table.column_blocks));
    SHOAL_ASSIGN_OR_RETURN(reader.bias_, find("bias", DType::kFp32, table.column_blocks));
  }
  return reader;
}

absl::StatusOr<TableReader::Rows> TableReader::Read(int64_t first_row, int64_t most) {
  if (first_row < window_first_ || first_row >= window_first_ + window_rows_) {
    SHOAL_RETURN_IF_ERROR(MoveWindow(first_row));
  }
  const int64_t skipped = first_row - window_first_;
  return Rows{.count = std::min(most, window_rows_ - skipped),
              .values = values_.data() + skipped * dim_,
              .packed = packed_type_ ? packed_.data() + skipped * weight_->cols : nullptr};
}

absl::Status TableReader::MoveWindow(int64_t first_row) {
  const int64_t rows = std::min(kWindowValues / dim_, weight_->rows - first_row);
  window_rows_ = 0;
  values_.resize(rows * dim_);
  if (packed_type_) {
    const int64_t row_bytes = weight_->cols;
    packed_.resize(rows * row_bytes);
    SHOAL_RETURN_IF_ERROR(ReadRows(*store_, *weight_, first_row,
                                   {packed_.data(), DType::kByte, rows, row_bytes, row_bytes}));
    UnpackRows{.packed = packed_.data(),
               .rows = rows,
               .dim = dim_,
               .type = *packed_type_,
               .values = values_.data()}
        .RunOnCpu();
  } else {
    const Matrix values = FloatMatrix(values_.data(), rows, dim_);
    SHOAL_RETURN_IF_ERROR(ReadRows(*store_, *weight_, first_row, values));
    if (scale_ != nullptr) SHOAL_RETURN_IF_ERROR(ApplyScales(first_row, values));
  }
  window_first_ = first_row;
  window_rows_ = rows;
  return absl::OkStatus();
}

absl::Status TableReader::ApplyScales(int64_t first_row, const Matrix& codes) {
  const int64_t blocks = scale_->cols;
  std::vector<float> scales(codes.rows * blocks);
  std::vector<float> biases(codes.rows * blocks);
  SHOAL_RETURN_IF_ERROR(
      ReadRows(*store_, *scale_, first_row, FloatMatrix(scales.data(), codes.rows, blocks)));
  SHOAL_RETURN_IF_ERROR(
      ReadRows(*store_, *bias_, first_row, FloatMatrix(biases.data(), codes.rows, blocks)));
  const int64_t block_dim = dim_ / blocks;
  ParallelFor(codes.rows * blocks, block_dim, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      float* values = codes.At<float>(0) + block * block_dim;
      for (int64_t k = 0; k < block_dim; ++k) {
        values[k] = std::fma(values[k], scales[block], biases[block]);
      }
    }
  });
  return absl::OkStatus();
}

absl::Status ReadDenseRows(const SavedModel& model, const DenseTensor& tensor, int64_t first_row,
                           std::optional<int> group, const Matrix& out, RoundingError& error) {
  const StoredTensor& stored = *model.store->Find(tensor.name);
  const int own_group = tensor.quantizable ? Int4GroupOf(model).value_or(0) : 0;
  DenseRows exact(out.rows, tensor.cols);
  if (stored.type == DType::kByte) {
    SHOAL_RETURN_IF_ERROR(ReadRows(*model.store, stored, first_row, exact.Codes(own_group)));
    exact.Unpack();
  } else {
    SHOAL_RETURN_IF_ERROR(ReadRows(*model.store, stored, first_row, exact.values()));
    if (own_group != 0) exact.Quantize(exact.values(), own_group);
  }

  DenseRows rounded(out.rows, tensor.cols);
  DenseRows* result = &rounded;
  if (!group) {
    Convert{.from = exact.values(), .to = out}.RunOnCpu();
    Convert{.from = out, .to = rounded.values()}.RunOnCpu();
  } else if (group == own_group) {  // Rounding them a second time could move the weights.
    result = &exact;
  } else {
    rounded.Quantize(exact.values(), *group);
  }
  if (const std::optional<int64_t> row = result->BadRow()) {
    return UnstorableWeight(tensor, first_row + *row, exact.values().At<float>(*row),
                            group ? "int4" : DTypeName(out.type));
  }
  if (group) std::memcpy(out.data, result->packed().data(), result->packed().size());
  error.Add(exact.values().At<float>(0), result->values().At<float>(0), out.rows * tensor.cols);
  return absl::OkStatus();
}

}  // namespace shoal

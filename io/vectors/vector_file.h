// Reads pretrained rows for a table: a file with a vector for each of some ids.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "io/formats/data_spec.h"
#include "kernels/runtime/status.h"

namespace shoal {

struct VectorSpec {
  std::string path;
  std::string tensor;  // May be empty if the file has only one.
  int dim = 0;
  IdColumn feature;  // Any that reads the table. The ids are spelt and mapped as its own are.
  std::string list_separator;
};

struct VectorId {
  int64_t mapped = 0;  // The table's row, or the id's key.
  uint64_t key = 0;    // It tells apart the ids that share a row.
};

// Rows count from 0 and come in order, in bounded blocks. Errors name the file.
class VectorFile {
 public:
  // The file has the columns `id` and `vector`, or is a matrix whose row i is for the id i.
  static absl::StatusOr<std::unique_ptr<VectorFile>> Open(const VectorSpec& spec);
  virtual ~VectorFile() = default;

  virtual int64_t rows() const = 0;
  virtual bool is_matrix() const = 0;

  using IdSink = absl::FunctionRef<absl::Status(int64_t first_row, std::span<const VectorId>)>;
  virtual absl::Status ReadIds(IdSink sink) = 0;

  // `sink` gets `dim` values for each row from `begin` to `end`, and perhaps of other rows. They
  // need not be finite.
  using VectorSink = absl::FunctionRef<absl::Status(int64_t first_row, std::span<const double>)>;
  virtual absl::Status ReadVectors(int64_t begin, int64_t end, VectorSink sink) = 0;

  // The number by which messages call a row: a matrix counts from 0, and a data file from 1.
  int64_t NumberOf(int64_t row) const { return is_matrix() ? row : row + 1; }

 protected:
  static constexpr int64_t kValuesPerBlock = 1 << 20;

 private:
  static absl::StatusOr<std::unique_ptr<VectorFile>> OpenColumns(const VectorSpec& spec,
                                                                 DataFormat format);
  static absl::StatusOr<std::unique_ptr<VectorFile>> OpenMatrix(const VectorSpec& spec,
                                                                bool is_npy);
};

}  // namespace shoal

// A matrix in a .npy or a safetensors file, whose row i is the vector of the id i.
#include <arrow/util/float16.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "io/characters.h"
#include "io/files/input_file.h"
#include "io/formats/cells/values.h"
#include "io/formats/fixed/npy_array.h"
#include "io/formats/id_hash.h"
#include "io/nearest_name.h"
#include "io/store/safetensors.h"
#include "io/store/stored_text.h"
#include "io/vectors/vector_file.h"
#include "kernels/runtime/dtype.h"

namespace shoal {
namespace {

struct MatrixOnDisk {
  FixedArray array;
  int64_t rows = 0;
  bool is_bf16 = false;
  bool big_endian = false;
};

absl::StatusOr<MatrixOnDisk> FindNpyMatrix(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const NpyArray npy, OpenNpy(path, /*takes_float16=*/true));
  if (!IsReal(npy.type.kind)) return BadInput(path, ": the array must hold floats");
  return MatrixOnDisk{.array = npy.array, .rows = npy.rows, .big_endian = npy.type.big_endian};
}

absl::StatusOr<std::string> ChooseTensor(const nlohmann::json& header, const std::string& wanted) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> names;
  for (const auto& entry : header.items()) {
    if (entry.key() != kMetadataKey) names.push_back(entry.key());
  }
  if (names.empty()) return BadInput("the file has no tensors");
  if (wanted.empty() && names.size() == 1) return names.front();
  if (std::ranges::find(names, wanted) != names.end()) return wanted;
  const std::string problem =
      wanted.empty() ? "`tensor` must say which to take" : Cat("there is no tensor '", wanted, "'");
  // A state dict puts the path of the module before each name.
  const auto longer = std::ranges::find_if(names, [&](const std::string& name) {
    return name.ends_with(Cat(".", wanted)) || name.ends_with(Cat(".", wanted, ".weight"));
  });
  const std::string nearest = longer != names.end() ? *longer : NearestName(wanted, names);
  if (!wanted.empty() && !nearest.empty()) {
    return BadInput(problem, "; did you mean ", nearest, "?");
  }
  const size_t unlisted = names.size() - std::min(names.size(), kMostListed);
  names.resize(names.size() - unlisted);
  return BadInput(problem, "; the file has ", absl::StrJoin(names, ", "),
                  unlisted > 0 ? Cat(" and ", unlisted, " more") : "");
}

// Looks at one entry alone, since the others may have any type and shape.
absl::StatusOr<MatrixOnDisk> FindTensorMatrix(const InputFile& file, const std::string& wanted) {
  std::string text(std::min(kHeaderLengthBytes + 1, file.bytes()), '\0');
  SHOAL_RETURN_IF_ERROR(file.Read(0, text));
  if (std::ssize(text) <= kHeaderLengthBytes || text.back() != '{') {
    return BadInput("this is not a Parquet, safetensors or .npy file");
  }
  const absl::StatusOr<int64_t> length = ParseHeaderLength(text, file.bytes());
  SHOAL_RETURN_IF_ERROR(WithContext(length.status(), "the header is cut off or damaged"));
  text.resize(*length);
  SHOAL_RETURN_IF_ERROR(file.Read(kHeaderLengthBytes, text));
  const absl::StatusOr<nlohmann::json> header = ParseJson(text);
  SHOAL_RETURN_IF_ERROR(WithContext(header.status(), "the header is damaged"));
  SHOAL_ASSIGN_OR_RETURN(const std::string name, ChooseTensor(*header, wanted));

  absl::Status status;
  const JsonReader entry = JsonReader(*header, status)[name];
  const std::string_view type = entry["dtype"].String();
  std::vector<int64_t> shape;
  entry["shape"].ForEachItem([&](const JsonReader& size) { shape.push_back(size.Integer()); });
  const auto [begin, end] = entry["data_offsets"].Pair();
  SHOAL_RETURN_IF_ERROR(WithContext(status, "the header is damaged"));
  const int item_bytes = type == "F64" ? 8 : type == "F32" ? 4 : 2;
  if (item_bytes == 2 && type != "F16" && type != "BF16") {
    return BadInput(name, " has the type ", Excerpt(type), "; save it as F32, F16, BF16 or F64");
  }
  if (shape.size() != 2) {
    return BadInput(name, " has the shape [", absl::StrJoin(shape, ", "), "], and is no matrix");
  }
  if (end < begin || static_cast<__int128_t>(shape[0]) * shape[1] * item_bytes != end - begin) {
    return BadInput("the header is damaged: the bytes of ", name, " do not fit its shape");
  }
  const int64_t start = kHeaderLengthBytes + *length;
  if (start + end > file.bytes()) {
    return BadInput("the file is cut off: ", name, " ends at byte ", start + end, " of ",
                    file.bytes());
  }
  return MatrixOnDisk{{file.path(), start + begin, shape[1], item_bytes}, shape[0], type == "BF16"};
}

class VectorMatrix : public VectorFile {
 public:
  VectorMatrix(std::shared_ptr<InputFile> file, MatrixOnDisk matrix, IdColumn feature)
      : file_(std::move(file)), matrix_(std::move(matrix)), feature_(std::move(feature)) {}

  int64_t rows() const override { return matrix_.rows; }
  bool is_matrix() const override { return true; }

  absl::Status ReadIds(IdSink sink) override {
    std::vector<VectorId> ids;
    for (int64_t first = 0; first < rows(); first += kValuesPerBlock) {
      ids.clear();
      for (int64_t row = first; row < std::min(rows(), first + kValuesPerBlock); ++row) {
        const std::string id = std::to_string(row);
        const absl::StatusOr<int64_t> mapped = ParseId(id, DecimalMark::kPoint, feature_);
        if (!mapped.ok()) return WithContext(mapped.status(), file_->path());
        ids.push_back({*mapped, HashText(id)});
      }
      SHOAL_RETURN_IF_ERROR(sink(first, ids));
    }
    return absl::OkStatus();
  }

  absl::Status ReadVectors(int64_t begin, int64_t end, VectorSink sink) override {
    const FixedArray& array = matrix_.array;
    const int64_t step = kValuesPerBlock / array.width;
    std::vector<char> bytes;
    std::vector<double> values;
    for (int64_t first = begin; first < end; first += step) {
      const int64_t count = std::min(step, end - first);
      SHOAL_RETURN_IF_ERROR(ReadFixedRows(*file_, array, rows(), first, count, bytes));
      values.resize(count * array.width);
      if (array.item_bytes == 8) {
        Widen<double>(bytes, values, std::identity());
      } else if (array.item_bytes == 4) {
        Widen<float>(bytes, values, std::identity());
      } else if (matrix_.is_bf16) {
        Widen<Bf16>(bytes, values, [](Bf16 value) { return Load(&value); });
      } else {  // Load takes only finite values of fp16.
        Widen<uint16_t>(bytes, values, [](uint16_t bits) {
          return arrow::util::Float16::FromBits(bits).ToFloat();
        });
      }
      SHOAL_RETURN_IF_ERROR(sink(first, values));
    }
    return absl::OkStatus();
  }

 private:
  template <typename Stored>
  void Widen(std::span<char> bytes, std::span<double> values, const auto& value_of) const {
    for (size_t i = 0; i < values.size(); ++i) {
      char* item = &bytes[i * sizeof(Stored)];
      if (matrix_.big_endian) std::reverse(item, item + sizeof(Stored));
      Stored stored;
      std::memcpy(&stored, item, sizeof(Stored));
      values[i] = value_of(stored);
    }
  }

  const std::shared_ptr<InputFile> file_;
  const MatrixOnDisk matrix_;
  const IdColumn feature_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<VectorFile>> VectorFile::OpenMatrix(const VectorSpec& spec,
                                                                   bool is_npy) {
  SHOAL_ASSIGN_OR_RETURN(auto file, InputFile::Open(spec.path));
  absl::StatusOr<MatrixOnDisk> matrix =
      is_npy ? FindNpyMatrix(spec.path) : FindTensorMatrix(*file, spec.tensor);
  if (!matrix.ok()) return is_npy ? matrix.status() : WithContext(matrix.status(), spec.path);
  if (matrix->array.width != spec.dim) {
    return BadInput(spec.path, ": the table's dim is ", spec.dim, ", but the matrix is ",
                    matrix->rows, " x ", matrix->array.width);
  }
  return std::make_unique<VectorMatrix>(std::move(file), *std::move(matrix), spec.feature);
}

}  // namespace shoal

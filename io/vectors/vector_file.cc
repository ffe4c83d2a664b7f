#include "io/vectors/vector_file.h"

#include "io/formats/data_file.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<VectorFile>> VectorFile::Open(const VectorSpec& spec) {
  SHOAL_ASSIGN_OR_RETURN(const DataFormat format, DetectFormat({}, spec.path));
  if (!IsColumnarFormat(format)) return OpenMatrix(spec, format == DataFormat::kTorchrecNpy);
  if (spec.tensor.empty()) return OpenColumns(spec, format);
  return BadInput(spec.path, ": this is ", NameOfBinaryFile(format),
                  ", which has no tensors; leave `tensor` out");
}

}  // namespace shoal

#include "io/formats/data_file.h"

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <utility>

#include "io/files/input_file.h"
#include "io/formats/columnar/columnar_file.h"
#include "io/formats/converted/converted_file.h"
#include "io/formats/converted/format.h"
#include "io/formats/fixed/hugectr_raw.h"
#include "io/formats/fixed/torchrec_day.h"

namespace shoal {

absl::StatusOr<DataFormat> DetectFormat(const DataSpec& spec, const std::string& path) {
  if (spec.format != DataFormat::kAuto && !spec.any_format) return spec.format;
  const absl::StatusOr<std::shared_ptr<InputFile>> file = InputFile::Open(path);
  if (absl::IsInvalidArgument(file.status())) return spec.format;  // Whoever opens it reports it.
  SHOAL_RETURN_IF_ERROR(file.status());
  std::string start(kConvertedMagic.size(), '\0');
  SHOAL_RETURN_IF_ERROR(
      (*file)->Read(0, std::span(start).first(std::min(std::ssize(start), (*file)->bytes()))));

  // A text file's first column may be called PAR1. A damaged file is still known by its name.
  const bool parquet_magic = (start.starts_with("PAR1") || start.starts_with("PARE")) &&
                             static_cast<uint8_t>(start[4]) < ' ' &&
                             std::string_view("\t\r\n").find(start[4]) == std::string_view::npos;
  if (parquet_magic) return DataFormat::kParquet;
  if (start == kConvertedMagic) return DataFormat::kShoal;
  if (start.starts_with("\x93NUMPY") || IsNumpyName(path)) return DataFormat::kTorchrecNpy;
  if (path.ends_with(".parquet")) return DataFormat::kParquet;
  return path.ends_with(".shoal") ? DataFormat::kShoal : spec.format;
}

absl::StatusOr<std::unique_ptr<BlockFile>> OpenBlockFile(const DataSpec& spec, DataFormat format,
                                                         const std::string& path,
                                                         const BlockFileOptions& options) {
  if (format == DataFormat::kParquet) return OpenColumnarFile(spec, format, path, options);
  if (format == DataFormat::kShoal) return OpenConvertedFile(spec, path, options);
  SHOAL_ASSIGN_OR_RETURN(FixedLayout layout, format == DataFormat::kHugectrRaw
                                                 ? RawLayout(spec, path)
                                                 : DayLayout(spec, path));
  return OpenFixedFile(spec, std::move(layout), options);
}

bool IsNumpyName(const std::string& path) {
  return path.ends_with(".npy") || path.ends_with(".npz");
}

std::string PartitionNote(const std::string& path) {
  std::string names;
  for (const auto& folder : std::filesystem::path(path).parent_path()) {
    const std::string name = folder.string();
    const size_t equals = name.find('=');
    if (equals != std::string::npos)
      names += Cat(names.empty() ? "" : ", ", name.substr(0, equals));
  }
  if (names.empty() || !path.ends_with(".parquet")) return "";
  return Cat("partition columns (", names, ") are only in the folders' names, and are not read");
}

}  // namespace shoal

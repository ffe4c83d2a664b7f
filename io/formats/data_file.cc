#include "io/formats/data_file.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "io/files/input_file.h"
#include "io/formats/columnar/columnar_file.h"
#include "io/formats/columnar/columnar_reader.h"
#include "io/formats/converted/converted_file.h"
#include "io/formats/converted/format.h"
#include "io/formats/fixed/hugectr_raw.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/frames/frame_address.h"
#include "io/frames/frame_file.h"

namespace shoal {

std::optional<DataFormat> BinaryFormatOf(std::string_view start) {
  // A text file's first column may be called PAR1 or ORC.
  const bool has_control_at_4 = start.size() > 4 && static_cast<uint8_t>(start[4]) < ' ' &&
                                std::string_view("\t\r\n").find(start[4]) == start.npos;
  if ((start.starts_with("PAR1") || start.starts_with("PARE")) && has_control_at_4) {
    return DataFormat::kParquet;
  }
  if (start.starts_with("ORC") && start.find('\0') != start.npos) return DataFormat::kOrc;
  if (start.starts_with(kArrowFileMagic) || start.starts_with("\xff\xff\xff\xff")) {
    return DataFormat::kArrow;
  }
  if (start.starts_with(kConvertedMagic)) return DataFormat::kShoal;
  if (start.starts_with("\x93NUMPY")) return DataFormat::kTorchrecNpy;
  return std::nullopt;
}

std::string_view NameOfBinaryFile(DataFormat format) {
  return format == DataFormat::kParquet ? "a Parquet file"
         : format == DataFormat::kOrc   ? "an ORC file"
         : format == DataFormat::kArrow ? "an Arrow file"
         : format == DataFormat::kShoal ? "a file from shoal convert"
                                        : "a NumPy array";
}

absl::StatusOr<DataFormat> DetectFormat(const DataSpec& spec, const std::string& path) {
  constexpr int64_t kStartBytes = 512;
  constexpr std::pair<std::string_view, DataFormat> kEndings[] = {
      {".parquet", DataFormat::kParquet}, {".orc", DataFormat::kOrc},
      {".arrow", DataFormat::kArrow},     {".arrows", DataFormat::kArrow},
      {".feather", DataFormat::kArrow},   {".shoal", DataFormat::kShoal}};
  if (IsFrame(path)) return DataFormat::kArrow;
  if (spec.format != DataFormat::kAuto && !spec.any_format) return spec.format;
  const absl::StatusOr<std::shared_ptr<InputFile>> file = InputFile::Open(path);
  if (absl::IsInvalidArgument(file.status())) return spec.format;  // Whoever opens it reports it.
  SHOAL_RETURN_IF_ERROR(file.status());
  std::string start(std::min(kStartBytes, (*file)->bytes()), '\0');
  SHOAL_RETURN_IF_ERROR((*file)->Read(0, start));
  if (const std::optional<DataFormat> format = BinaryFormatOf(start)) return *format;

  // A damaged file is still known by its name.
  for (const auto& [ending, format] : kEndings) {
    if (path.ends_with(ending)) return format;
  }
  return IsNumpyName(path) ? DataFormat::kTorchrecNpy : spec.format;
}

absl::StatusOr<std::unique_ptr<BlockFile>> OpenBlockFile(const DataSpec& spec, DataFormat format,
                                                         const std::string& path,
                                                         const BlockFileOptions& options) {
  if (IsFrame(path)) return OpenFrameFile(spec, path, options);
  if (IsColumnarFormat(format)) return OpenColumnarFile(spec, format, path, options);
  if (format == DataFormat::kShoal) return OpenConvertedFile(spec, path, options);
  SHOAL_ASSIGN_OR_RETURN(FixedLayout layout, format == DataFormat::kHugectrRaw
                                                 ? RawLayout(spec, path)
                                                 : DayLayout(spec, path));
  return OpenFixedFile(spec, std::move(layout), options);
}

bool IsNumpyName(const std::string& path) {
  return path.ends_with(".npy") || path.ends_with(".npz");
}

}  // namespace shoal

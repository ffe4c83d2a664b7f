// Arrow's own format, as a file (which is Feather 2) or a stream. Its groups are the record
// batches, each of which is read whole.
#pragma once

#include <memory>
#include <string_view>

#include "io/formats/columnar/columnar_reader.h"

namespace shoal {

inline constexpr std::string_view kArrowFileMagic = {"ARROW1\0\0", 8};

std::unique_ptr<ColumnarReader> OpenIpcReader(const ColumnarInput& input);

}  // namespace shoal

// ORC. Its groups are the stripes.
#pragma once

#include <memory>

#include "io/formats/columnar/columnar_reader.h"

namespace shoal {

std::unique_ptr<ColumnarReader> OpenOrcReader(const ColumnarInput& input);

}  // namespace shoal

#pragma once

#include <memory>

namespace arrow::util {
class Decompressor;
}

namespace shoal {

// Unpacks one gzip member at a time with ISA-L, which is about three times as fast as Arrow's zlib.
std::shared_ptr<arrow::util::Decompressor> NewGzipUnpacker();

}  // namespace shoal

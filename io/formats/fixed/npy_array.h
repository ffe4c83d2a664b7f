// Finds the arrays in NumPy's .npy and .npz files.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "io/formats/fixed/fixed_file.h"

namespace shoal {

// An array of one or two dimensions. Its data is known to lie within the file.
struct NpyArray {
  FixedArray array;
  FixedType type;
  int64_t rows = 0;
};

// A float16 is kFloat32 with 2 bytes, which a FixedLayout cannot have.
absl::StatusOr<NpyArray> OpenNpy(const std::string& path, bool takes_float16 = false);

// By their names in the archive, which must not be compressed.
absl::StatusOr<std::map<std::string, NpyArray>> OpenNpz(const std::string& path);

}  // namespace shoal

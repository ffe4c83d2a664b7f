// The choices that both a user of the library and the kernels name.
#pragma once

namespace shoal {

// Tables may be stored in any of these; vectors and dense layers are fp32 or bf16. fp16 is also
// a wire type, and kInt8 also holds FP8 codes.
enum class DType { kFp32, kBf16, kFp16, kInt8 };

enum class IdType { kInt32, kInt64 };

enum class Pooling { kSum, kMean };

}  // namespace shoal

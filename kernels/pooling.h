#pragma once

namespace shoal {

enum class Pooling { kSum, kMean };

}  // namespace shoal

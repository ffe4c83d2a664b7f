#pragma once

#include "sharding/collectives/collectives.h"

namespace shoal {

// Collectives of an imagined world also answer its exchanges of host memory.
class ImaginedSwaps {
 public:
  virtual ~ImaginedSwaps() = default;
  virtual void Swap(const AllToAll& exchange) = 0;
};

}  // namespace shoal

// The bytes of a transfer, for a profile.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>

#include "kernels/profile/work.h"
#include "sharding/collectives/collectives.h"

namespace shoal {

inline int64_t BytesOfAllPeers(const Messages& messages) {
  return std::reduce(messages.bytes.begin(), messages.bytes.end());
}

// A link carries both ways at once, so the busier way counts.
inline int64_t BusierWay(const AllToAll& exchange) {
  return std::max(BytesOfAllPeers(exchange.send), BytesOfAllPeers(exchange.receive));
}
inline int64_t BusierWay(const AllReduce& sum) { return sum.count * int64_t{sizeof(float)}; }

template <typename Part>
KernelWork TransferWork(const char* what, std::span<const Part> parts) {
  KernelWork work = {what};
  for (const Part& part : parts) work.bytes += static_cast<double>(BusierWay(part));
  return work;
}

}  // namespace shoal

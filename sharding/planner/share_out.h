#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

namespace shoal {

struct Claim {
  double weight = 0;  // Above 0.
  double most = 0;
};

// Divides `total` in proportion to the weights. What one cannot take goes to the others.
inline std::vector<double> ShareOut(double total, std::span<const Claim> claims) {
  std::vector<size_t> order(claims.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return claims[i].most / claims[i].weight; });
  double weights = 0;
  for (const Claim& claim : claims) weights += claim.weight;
  std::vector<double> shares(claims.size());
  for (const size_t i : order) {
    const auto [weight, most] = claims[i];
    shares[i] = std::clamp(total * weight / std::max(weights, weight), 0.0, most);
    total -= shares[i];
    weights -= weight;
  }
  return shares;
}

}  // namespace shoal

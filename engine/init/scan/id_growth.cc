#include "engine/init/scan/id_growth.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace shoal {

double IdGrowth::DistinctAfter(int64_t cells) const {
  const auto after = distinct_after_.upper_bound(cells);
  const auto before = std::prev(after);
  if (after == distinct_after_.end()) return static_cast<double>(before->second);
  return std::lerp(static_cast<double>(before->second), static_cast<double>(after->second),
                   static_cast<double>(cells - before->first) /
                       static_cast<double>(after->first - before->first));
}

// Too few rows cost a keyed table its ids, and too many only memory. So the larger of two
// estimates counts.
double IdGrowth::Extrapolate(int64_t cells, int64_t distinct, bool is_exact, double growth) const {
  const auto now = static_cast<double>(distinct);
  const double half = std::clamp(DistinctAfter(cells / 2), 1.0, now);
  const double doublings = std::log2(growth);
  // A vocabulary grows as a power of its text's length.
  const double by_power = now * std::pow(std::min(now / half, 2.0), doublings);

  // Where new ids keep coming beside a fixed stock, that holds only for what each doubling adds.
  constexpr double kCountError = 0.03;
  const double added = now - half;
  if (!is_exact && added < kCountError * now) return by_power;
  const double added_before = std::max(1.0, half - DistinctAfter(cells / 4));
  const double factor = std::clamp(added / added_before, 0.01, 2.0);
  // The sum of added * factor^k over the doublings to come.
  const double terms = std::abs(factor - 1) < 1e-6
                           ? doublings
                           : factor * (std::pow(factor, doublings) - 1) / (factor - 1);
  return std::max(by_power, now + added * terms);
}

}  // namespace shoal

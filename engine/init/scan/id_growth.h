// Watches a column's distinct ids grow with its cells, to foresee how many the whole data has.
#pragma once

#include <cstdint>
#include <map>

namespace shoal {

class IdGrowth {
 public:
  // Call it after each cell.
  void Note(int64_t cells, int64_t distinct) {
    if (cells < next_note_) return;
    distinct_after_[cells] = distinct;
    next_note_ = cells + cells / 16 + 1;
  }

  // The distinct ids to expect in `growth` times the cells so far. `is_exact` says whether they
  // have been counted, or estimated from a sample of their hashes.
  double Extrapolate(int64_t cells, int64_t distinct, bool is_exact, double growth) const;

 private:
  double DistinctAfter(int64_t cells) const;

  std::map<int64_t, int64_t> distinct_after_ = {{0, 0}};  // By the number of cells.
  int64_t next_note_ = 1;
};

}  // namespace shoal

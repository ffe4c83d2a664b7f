// Cosines of rows in float64, for the references of this folder.
#pragma once

#include <cmath>

#include "tests/support/device_test.h"

namespace shoal {

inline double RowDot(const Table& a, int64_t a_row, const Table& b, int64_t b_row) {
  double sum = 0;
  for (int64_t col = 0; col < a.cols; ++col) sum += a(a_row, col) * b(b_row, col);
  return sum;
}

// It is 0 for a zero vector.
inline double InverseRowNorm(const Table& table, int64_t row) {
  const double square = RowDot(table, row, table, row);
  return square == 0 ? 0 : 1 / std::sqrt(square);
}

inline double RowCosine(const Table& a, int64_t a_row, const Table& b, int64_t b_row) {
  return RowDot(a, a_row, b, b_row) * InverseRowNorm(a, a_row) * InverseRowNorm(b, b_row);
}

inline void SetRow(Table& table, int64_t row, double value) {
  for (int64_t col = 0; col < table.cols; ++col) table(row, col) = value;
}
inline void CopyRow(const Table& from, int64_t from_row, Table& to, int64_t to_row) {
  for (int64_t col = 0; col < to.cols; ++col) to(to_row, col) = from(from_row, col);
}

}  // namespace shoal

#include "tests/support/device_test.h"

#include <cmath>
#include <cstdlib>
#include <limits>

namespace shoal {

testing::AssertionResult AllClose(const Table& actual, const Table& expected, double tolerance) {
  if (actual.rows != expected.rows || actual.cols != expected.cols) {
    return testing::AssertionFailure() << "the shapes differ";
  }
  double squares = 0;
  for (const double value : expected.values) squares += value * value;
  const double typical = std::sqrt(squares / static_cast<double>(expected.values.size()));
  for (int64_t i = 0; i < std::ssize(expected.values); ++i) {
    const double error = std::abs(actual.values[i] - expected.values[i]);
    if (error <= tolerance * (std::abs(expected.values[i]) + typical)) continue;
    return testing::AssertionFailure()
           << "row " << i / expected.cols << ", column " << i % expected.cols << " is "
           << actual.values[i] << ", not " << expected.values[i];
  }
  return testing::AssertionSuccess();
}

void DeviceTest::SetUp() {
  if (GetParam() == DeviceKind::kCpu) {
    device_ = OpenCpuDevice(2);
  } else if (const auto gpus = CountCudaDevices(); gpus.ok()) {
    device_ = Must(OpenCudaDevice(0));
  } else {
    ASSERT_EQ(std::getenv("SHOAL_REQUIRE_GPU"), nullptr) << gpus.status();
    GTEST_SKIP();
  }
  stream_ = Must(device_->NewStream(Priority::kHigh));
  arena_.emplace(*device_);
}

int64_t DeviceTest::RandomBetween(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % (high - low + 1));
}

Table DeviceTest::RandomTable(int64_t rows, int64_t cols) {
  Table table = {rows, cols};
  for (double& value : table.values) value = static_cast<double>(RandomBetween(-128, 128)) / 128;
  return table;
}

Matrix DeviceTest::Upload(const Table& table, DType type) {
  Matrix matrix = {nullptr, type, table.rows, table.cols, PaddedWidth(table.cols)};
  VisitType(type, [&]<typename T>() {
    std::vector<T> values(matrix.rows * matrix.stride);
    for (int64_t row = 0; row < table.rows; ++row) {
      for (int64_t col = 0; col < table.cols; ++col) {
        Store(&values[row * matrix.stride + col], static_cast<float>(table(row, col)));
      }
    }
    matrix.data = Upload(values);
  });
  return matrix;
}

Matrix DeviceTest::Poisoned(int64_t rows, int64_t cols, DType type) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  return Upload({rows, cols, std::vector(rows * cols, nan)}, type);
}

Table DeviceTest::Download(const Matrix& matrix) {
  Table table = {matrix.rows, matrix.cols};
  if (table.values.empty()) return table;
  VisitType(matrix.type, [&]<typename T>() {
    const auto values = Download(matrix.At<T>(0), (matrix.rows - 1) * matrix.stride + matrix.cols);
    for (int64_t row = 0; row < table.rows; ++row) {
      for (int64_t col = 0; col < table.cols; ++col) {
        table(row, col) = Load(&values[row * matrix.stride + col]);
      }
    }
  });
  return table;
}

}  // namespace shoal

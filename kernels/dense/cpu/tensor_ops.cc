#include "kernels/dense/tensor_ops.h"

#include <atomic>

#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

template <typename Body>
void ForEachElement(const Matrix& shape, const Body& body) {
  ParallelFor(shape.rows, shape.cols, [&](int64_t begin, int64_t end) {
    const Body local = body;  // Stores cannot alias a copy, so its fields stay in registers.
    const int64_t cols = shape.cols;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t col = 0; col < cols; ++col) local(row, col);
    }
  });
}

}  // namespace

void Convert::RunOnCpu() const {
  VisitType(from.type, [&]<typename From>() {
    VisitType(to.type, [&]<typename To>() {
      ForEachElement(from, [op = *this](int64_t row, int64_t col) {
        Store(op.to.template At<To>(row, col), Load(op.from.template At<From>(row, col)));
      });
    });
  });
}

void FillRandom::RunOnCpu() const {
  ForEachElement(values, [op = *this](int64_t row, int64_t col) { op.Fill(row, col); });
}

void AddToDigest::RunOnCpu() const {
  std::atomic<uint64_t> total = 0;
  ParallelFor(values.rows, values.cols, [&](int64_t begin, int64_t end) {
    uint64_t sum = 0;
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t col = 0; col < values.cols; ++col) sum += Hash(row, col);
    }
    total += sum;
  });
  *digest += total;
}

}  // namespace shoal

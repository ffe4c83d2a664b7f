#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/cuda/row_fragment.cuh"
#include "kernels/tables/lookup.h"

namespace shoal {
namespace {

// Loads column block blockIdx.y of a table's rows, from the table or its cache.
template <typename Stored>
class BlockReader {
 public:
  __device__ explicit BlockReader(const TableView& table)
      : weights_(InGlobalMemory(table.weights) + blockIdx.y * table.block_bytes),
        cached_(InGlobalMemory(table.cached_weights) + blockIdx.y * table.block_bytes),
        row_bytes_(gridDim.y * table.block_bytes),
        dim_(table.block_dim) {}

  __device__ Stored Load(int64_t address) const {
    const std::byte* blocks = (address & kInCache) != 0 ? cached_ : weights_;
    return Stored::From(blocks + (address & ~kInCache) * row_bytes_,
                        address == kNoAddress ? 0 : dim_);
  }

 private:
  const std::byte* weights_;
  const std::byte* cached_;
  uint32_t row_bytes_;
  int dim_;
};

// Adds up rows, and writes one vector after another.
template <int kLayout>
class VectorWriter {
 public:
  __device__ VectorWriter(const Matrix& vectors, int32_t row, int column, int dim, bool mean)
      : vectors_(vectors), row_(row), column_(column), dim_(dim), mean_(mean) {}

  __device__ void Add(float weight, const RowFragment<kLayout>& row) {
    sum_.AddScaled(weight, row);
    ++length_;
  }

  __device__ void WriteUpTo(int32_t row) {
#pragma unroll 1
    for (; row_ < row; ++row_) {
      if (mean_ && length_ > 1) Divide();
      VisitType(vectors_.type,
                [&]<typename T>() { sum_.StoreTo(vectors_.At<T>(row_, column_), dim_); });
      sum_ = {};
      length_ = 0;
    }
  }

 private:
  // One Newton step makes the product with the reciprocal as good as a division, in less code.
  __device__ void Divide() {
    const float length = length_;
    const float reciprocal = __fdividef(1, length);
#pragma unroll
    for (int i = 0; i < RowFragment<kLayout>::kValues; ++i) {
      const float quotient = sum_[i] * reciprocal;
      sum_[i] = fmaf(fmaf(-quotient, length, sum_[i]), reciprocal, quotient);
    }
  }

  const Matrix& vectors_;
  int32_t row_;
  int column_;
  int dim_;
  bool mean_;
  int32_t length_ = 0;
  RowFragment<kLayout> sum_;
};

// A group of lanes owns one column block of a task. It streams through the task's ids with several
// rows in flight, across the ends of bags, so short bags hide latency as well as long ones do.
template <int kLayout, typename S>
__global__ void __launch_bounds__(RowFragment<kLayout>::kThreads,
                                  RowFragment<kLayout>::kIsSmall ? 6 : 1)
    LookupKernel(const __grid_constant__ Lookup op) {
  using Stored = StoredFragment<kLayout, S>;
  constexpr int kLanes = Stored::Fragment::kLanes;
  constexpr int kInFlight = Stored::Fragment::kIsSmall ? 4 : 2;
  const Bags& bags = op.resolved.bags;
  const int32_t tasks = op.resolved.task_counts[op.group.index];
  if (*op.resolved.bad_mark == kBadLengths) return;

  for (int32_t t = ThreadIndex() / kLanes; t < tasks; t += ThreadCount() / kLanes) {
    const LookupTask task = op.resolved.tasks[op.group.first_task + t];
    const auto ref_at = [&](int32_t i) {
      return i < task.end_id ? op.resolved.refs[i] : TaggedAddress{kNoAddress, 0};
    };
    TaggedAddress refs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) refs[i] = ref_at(task.first_id + i);

    const int32_t feature_index = task.first_bag / bags.samples;
    const int32_t feature_bag = feature_index * bags.samples;
    const FeatureView feature = bags.features[feature_index];
    const TableView& table = bags.tables[feature.table];
    const int dim = table.block_dim;
    const BlockReader<Stored> reader(table);
    VectorWriter<kLayout> writer(op.vectors, task.first_bag - feature_bag,
                                 feature.column + blockIdx.y * dim, dim,
                                 feature.pooling == Pooling::kMean);

    for (int32_t first = task.first_id; first < task.end_id; first += kInFlight) {
      Stored rows[kInFlight];
      int32_t samples[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        rows[i] = reader.Load(refs[i].address());
        samples[i] = refs[i].tag();
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) refs[i] = ref_at(first + kInFlight + i);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= task.end_id) break;
        writer.WriteUpTo(samples[i]);
        writer.Add(bags.WeightAt(first + i), rows[i].Widen());
      }
    }
    writer.WriteUpTo(task.end_bag - feature_bag);
  }
}

template <int kLayout>
constexpr int kTokensInFlight = RowFragment<kLayout>::kIsSmall ? 4 : 2;

// Positions are cut into chunks, which the groups of lanes take in turn whatever their feature. A
// group loads one column block of all rows of its chunk before it writes the first.
template <int kLayout, typename S>
__global__ void __launch_bounds__(RowFragment<kLayout>::kThreads,
                                  RowFragment<kLayout>::kIsSmall ? 4 : 1)
    LookupTokensKernel(const __grid_constant__ LookupTokens op) {
  using Stored = StoredFragment<kLayout, S>;
  constexpr int kLanes = Stored::Fragment::kLanes;
  constexpr int kChunk = kTokensInFlight<kLayout>;
  const Bags& bags = op.resolved.bags;
  if (*op.resolved.bad_mark == kBadLengths) return;
  const auto round = static_cast<int32_t>(ThreadCount() / kLanes * kChunk);
  const auto own = static_cast<int32_t>(ThreadIndex() / kLanes * kChunk);

  for (int32_t index = op.group.first_sequence; index < op.group.end_sequence; ++index) {
    const FeatureView feature = bags.features[index];
    const TableView& table = bags.tables[feature.table];
    if (!feature.is_sequence() || table.group != op.group.index) continue;
    const int32_t begin = bags.FirstIdOf(index);
    const int32_t end = bags.FirstIdOf(index + 1);
    const int dim = table.block_dim;
    const BlockReader<Stored> reader(table);
    const uint32_t start = bags.VectorStart(feature, 0, begin) + blockIdx.y * dim;
    const auto holds = [&](int32_t position) { return position >= begin && position < end; };

    for (int32_t first = begin / round * round + own; first < end; first += round) {
      int64_t addresses[kChunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        addresses[i] = holds(first + i) ? op.resolved.refs[first + i].address() : kNoAddress;
      }
      Stored rows[kChunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) rows[i] = reader.Load(addresses[i]);
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (!holds(first + i)) continue;
        RowFragment<kLayout> vector;
        vector.AddScaled(bags.WeightAt(feature, first + i), rows[i].Widen());
        const uint32_t at = start + static_cast<uint32_t>(first + i - begin) * feature.stride;
        VisitType(op.vectors.type,
                  [&]<typename T>() { vector.StoreTo(op.vectors.At<T>(0, at), dim); });
      }
    }
  }
}

// A warp owns one id.
template <typename T>
__global__ void IdWeightGradientKernel(IdWeightGradient op) {
  const int64_t position = ThreadIndex() / kWarp;
  if (position >= op.resolved.id_count || *op.resolved.bad_mark == kBadLengths) return;
  const float sum = GroupSum<kWarp>(op.Share<T>(position, threadIdx.x % kWarp, kWarp));
  if (threadIdx.x % kWarp == 0) op.weight_gradient[position] = sum;
}

}  // namespace

void Lookup::RunOnCuda(CudaQueue& queue) const {
  const int64_t most_tasks = int64_t{group.features} * resolved.bags.samples;
  VisitStorage(group.storage, [&]<typename S>() {
    VisitRowLayout(group.layout, [&]<int kLayout>() {
      const auto [grid, threads] = GridOverRows<kLayout>(queue, shape, most_tasks, group.blocks);
      LaunchKernel(queue, "Lookup", LookupKernel<kLayout, S>, grid, threads, *this);
    });
  });
}

void LookupTokens::RunOnCuda(CudaQueue& queue) const {
  VisitStorage(group.storage, [&]<typename S>() {
    VisitRowLayout(group.layout, [&]<int kLayout>() {
      const int64_t chunks = CeilDiv(most_ids, kTokensInFlight<kLayout>);
      const auto [grid, threads] = GridOverRows<kLayout>(queue, {}, chunks, group.blocks);
      LaunchKernel(queue, "LookupTokens", LookupTokensKernel<kLayout, S>, grid, threads, *this);
    });
  });
}

void IdWeightGradient::RunOnCuda(CudaQueue& queue) const {
  VisitType(gradient.type, [&]<typename T>() {
    LaunchKernel(queue, "IdWeightGradient", IdWeightGradientKernel<T>,
                 BlocksFor(int64_t{resolved.id_count} * kWarp), kBlock, *this);
  });
}

}  // namespace shoal

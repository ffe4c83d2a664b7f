// A table's state as whole tensors in host memory, which are the same under any sharding.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/c_api/tables/dlpack_views.h"
#include "sharding/collectives/world.h"
#include "sharding/tables/local_tables.h"

namespace shoal {

// The `rows` and `min_count` of the table that made a sketch.
inline constexpr char kCountForPart[] = "count_for";

// This rank's shard of a table. Its cache must have been written back.
struct OwnShard {
  TableView view;
  std::optional<KeyedShard> keyed;
};

using TensorsByPart = std::vector<std::pair<std::string, HostTensor>>;
using GivenTensors = std::map<std::string, const DLTensor*>;

// Gives every rank the whole table. A keyed one has only its rows in use, in the order of the keys.
absl::StatusOr<TensorsByPart> ReadTableState(const TableSpec& table, const TablePlan& plan,
                                             const std::optional<OwnShard>& own, const World& world,
                                             Device& device, Stream& stream);

// A state that has been checked, so that only a failure of the device can stop it half written.
class CheckedState {
 public:
  // Removes the table's tensors from `given`, and views them. Its weights must be there.
  static absl::StatusOr<CheckedState> Take(const TableSpec& table, GivenTensors& given);

  absl::Status WriteTo(const OwnShard& shard, Device& device, Stream& stream) const;

 private:
  explicit CheckedState(const TableSpec& table) : table_(table) {}
  absl::Status TakeKeys(GivenTensors& given);
  absl::Status TakeSketch(GivenTensors& given);
  absl::Status TakeWeights(GivenTensors& given);
  absl::Status TakeFloats(GivenTensors& given, std::string_view part, int64_t cols);
  absl::Status Narrow();
  bool Has(const GivenTensors& given, std::string_view part) const;
  absl::StatusOr<Matrix> TakePart(GivenTensors& given, std::string_view part,
                                  std::initializer_list<DType> types,
                                  std::initializer_list<int64_t> shape) const;

  const TableSpec& table_;
  int64_t rows_ = 0;
  std::span<const uint64_t> keys_;
  std::vector<uint32_t> idle_steps_;
  IdSketch sketch_;
  std::vector<NamedTensor> tensors_;
  // This device and its arena hold the weights once they are rounded to the table's type.
  std::unique_ptr<Device> host_;
  std::optional<Arena> narrowed_;
};

// The rows that go through a bounded buffer together.
inline int64_t RowsPerBlock(const Matrix& matrix) { return (1 << 22) / matrix.stride + 1; }

}  // namespace shoal

// The tables of an export, in the form that they are stored in, with the rows of its deltas on top.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/saved/delta/table_changes.h"
#include "engine/saved/saved_model.h"
#include "engine/saved/tensors/tensor_copies.h"
#include "kernels/runtime/arena.h"
#include "kernels/tables/packed_lookup.h"

namespace shoal {

// Nothing in it changes, so any number of threads may read it.
class ServedTables {
 public:
  // How the host reaches the files. Only kMap leaves the full export's checksums unchecked.
  enum class Access { kMap, kVerifyAndMap, kCopy };

  // A GPU always gets a checked copy of the rows. The model and the device outlive the result.
  static absl::StatusOr<std::unique_ptr<ServedTables>> Open(
      const SavedModel& model, Device& device, Access access,
      const OnProgress& on_progress = nullptr);
  // These tables after a delta on them. The result shares the full export's rows, so the model that
  // Open was given outlives it too.
  absl::StatusOr<std::unique_ptr<ServedTables>> After(const SavedModel& delta) const;

  RowType type() const { return type_; }
  int64_t bytes() const;
  // The table's part of a feature. Its rows lie in the device's memory.
  PackedFeature Describe(int table) const;
  // Turns a batch's ids into those that PackedLookup takes, in host memory. Returns the number of
  // keys that have no row, and so read as zeros.
  int64_t FindRows(int table, std::span<const int64_t> ids, int64_t* rows) const;
  // The keys that have a row and are wanted, rising.
  std::vector<uint64_t> KeysInUse(int table, absl::FunctionRef<bool(uint64_t)> is_wanted) const;

 private:
  // A table of the full export.
  struct Base {
    std::string name;
    int dim = 0;
    bool keyed = false;
    int64_t count = 0;
    const std::byte* rows = nullptr;  // In the device's memory.
    std::span<const uint64_t> keys;   // In host memory, on either device.
  };
  // All that deltas have changed. It has each id once, so it never outgrows the table.
  struct Overlay {
    std::vector<uint64_t> ids;
    std::vector<std::byte> rows;
    Buffer<std::byte> on_gpu;       // A copy of `rows`.
    std::vector<uint64_t> removed;  // Only keys that the base has.
  };
  struct Table {
    int64_t FindRow(uint64_t id) const;

    Base base;
    Overlay overlay;
  };

  // The parts of the bases that are not mapped.
  struct Copies {
    Arena rows;
    TensorCopies keys;
  };

  ServedTables(Device& device, RowType type, Access access, std::shared_ptr<Copies> copies);
  absl::Status AddBase(TensorStore& store, const TableSpec& table, const OnProgress& on_progress);
  absl::Status MakeOverlay(const TableSpec& spec, std::span<const TableChanges> deltas,
                           Table& table) const;

  Device& device_;
  RowType type_;
  Access access_;
  std::shared_ptr<Copies> copies_;
  std::vector<Table> tables_;
};

}  // namespace shoal

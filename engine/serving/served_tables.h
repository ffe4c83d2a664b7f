// The tables of an export, in the form that they are stored in, with the rows of its deltas on top.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/saved/delta/table_changes.h"
#include "engine/saved/saved_model.h"
#include "kernels/runtime/arena.h"
#include "kernels/tables/packed_lookup.h"

namespace shoal {

// Nothing in it changes, so any number of threads may read it.
class ServedTables {
 public:
  // The CPU maps the full export, and reads it first only to `verify` its checksums. A GPU gets a
  // copy, always checked on its way, as are deltas. The model and the device outlive the result.
  static absl::StatusOr<std::unique_ptr<ServedTables>> Open(
      const SavedModel& model, Device& device, bool verify,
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

 private:
  // A table of the full export.
  struct Base {
    std::string name;
    int dim = 0;
    bool keyed = false;
    int64_t count = 0;
    const std::byte* rows = nullptr;  // In the device's memory.
    std::span<const uint64_t> keys;   // Mapped, on either device.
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

  ServedTables(Device& device, RowType type, std::shared_ptr<Arena> copies);
  absl::Status AddBase(TensorStore& store, const TableSpec& table, bool verify,
                       const OnProgress& on_progress);
  absl::Status MakeOverlay(const TableSpec& spec, std::span<const TableChanges> deltas,
                           Table& table) const;

  Device& device_;
  RowType type_;
  std::shared_ptr<Arena> copies_;  // A GPU's copies of the bases.
  std::vector<Table> tables_;
};

}  // namespace shoal

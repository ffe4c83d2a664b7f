// A delta and its bases, read as the one export that they stand for.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/saved/delta/table_changes.h"
#include "io/store/store.h"
#include "sharding/table_spec.h"

namespace shoal {

// Deltas whose checksums match, mapped or copied into memory. They hold no file open.
struct MappedDeltas {
  std::vector<std::unique_ptr<TensorStore>> stores;
  TensorCopies copies;
  std::vector<std::vector<TableChanges>> changes;  // [table][delta], the oldest delta first.
};

// Find and Read know the tensors of a full export, while manifest() is the delta's own. The bases
// are opened by the first call that needs them, so a delta that is applied needs none on disk.
class DeltaChain : public TensorStore {
 public:
  // The manifest of `delta` has a base, and `tables` are those of its config.
  static absl::StatusOr<std::unique_ptr<DeltaChain>> Open(std::unique_ptr<TensorStore> delta,
                                                          std::span<const TableSpec> tables);
  ~DeltaChain() override;

  const std::filesystem::path& folder() const override { return delta_->folder(); }
  const Manifest& manifest() const override { return delta_->manifest(); }
  const StoredTensor* Find(std::string_view name) const override;
  // A table's rows are merged as they are read, so reading in order is quickest.
  absl::Status Read(const StoredTensor& tensor, const Region& region, Sink sink) override;
  // Refuses a table's tensors, which lie in several folders.
  absl::StatusOr<Matrix> Map(const StoredTensor& tensor) override;
  // These two check the bases too.
  absl::Status CheckHeaders() override;
  absl::Status Verify() override;
  void CloseFiles() override;

  // The full export that the chain starts with. It has each table, though maybe with other rows.
  absl::StatusOr<TensorStore*> Root();
  // The names of the folders that the delta needs, the nearest base first.
  absl::StatusOr<std::vector<std::string>> BaseNames();
  // A `copy` is safe from files that change meanwhile.
  absl::StatusOr<MappedDeltas> MapAll(bool copy = false);
  // Maps only this delta, and opens no base.
  absl::StatusOr<MappedDeltas> MapLast(bool copy) const {
    return MapDeltas({&links_.front(), 1}, copy);
  }

 private:
  struct Table {
    TableSpec spec;
    StoredTensor weight;
    StoredTensor keys;  // Only a keyed table has it.
  };
  struct Link {
    std::filesystem::path folder;
    std::string checksum;
  };
  class Cursor;

  explicit DeltaChain(std::unique_ptr<TensorStore> delta);
  absl::Status AddTable(const TableSpec& spec);
  absl::Status CheckRoot(const TensorStore& root) const;
  absl::StatusOr<MappedDeltas> MapDeltas(std::span<const Link> links, bool copy) const;
  // Returns null for a tensor of the delta itself.
  const Table* TableOf(std::string_view tensor) const;
  absl::StatusOr<std::unique_ptr<Cursor>> NewCursor(const Table& table);

  std::unique_ptr<TensorStore> delta_;
  std::vector<Table> tables_;
  std::vector<Link> links_;  // This delta, and once `root_` is open the deltas before it.
  std::unique_ptr<TensorStore> root_;
  MappedDeltas mapped_;
  std::array<std::unique_ptr<Cursor>, 2> cursors_;  // Where the last weights and keys were read.
};

}  // namespace shoal

#include "engine/saved/delta/delta_chain.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>
#include <utility>

#include "engine/saved/delta/row_ids.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "engine/saved/tensors/weights.h"
#include "io/characters.h"
#include "io/files/disk_file.h"
#include "io/store/row_window.h"
#include "kernels/runtime/dtype.h"
#include "sharding/tables/table_rules.h"

namespace shoal {

// Steps through a table's rows: those of the root, with the deltas' in their places.
class DeltaChain::Cursor {
 public:
  Cursor(const DeltaChain& chain, const Table& table, std::span<const TableChanges> deltas)
      : chain_(chain),
        table_(table),
        root_ids_(*chain.root_, table.spec),
        root_rows_(*chain.root_, *chain.root_->Find(table.weight.name)),
        at_{ChangeMerger(deltas, root_rows_.row_bytes())} {}

  const Table& table() const { return table_; }

  absl::Status MoveTo(int64_t row) {
    if (row != at_.row + 1 && !marks_.empty()) {
      const Place& mark = marks_[std::min(row / mark_rows_, std::ssize(marks_) - 1)];
      if (row < at_.row || mark.row > at_.row) at_ = mark;
    }
    while (at_.row < row) {
      if (at_.row + 1 == std::ssize(marks_) * mark_rows_) marks_.push_back(at_);
      SHOAL_ASSIGN_OR_RETURN(bool fits, Advance());
      ++at_.row;
      if (fits && !table_.spec.keyed) {
        fits = at_.id == static_cast<uint64_t>(at_.row);
      } else if (fits && at_.row + 1 == table_.weight.rows) {
        SHOAL_ASSIGN_OR_RETURN(const bool has_more, Advance());
        fits = !has_more;
      }
      if (fits) continue;
      return BadInput(chain_.folder().string(), " is not a valid delta: with its bases, table '",
                      table_.spec.name, "' does not come to ", table_.weight.rows, " rows");
    }
    return absl::OkStatus();
  }

  const std::byte* key() const { return reinterpret_cast<const std::byte*>(&at_.id); }
  absl::StatusOr<const std::byte*> Weights() {
    if (at_.changed != nullptr) return at_.changed;
    return root_rows_.Row(at_.root_row);
  }

 private:
  static constexpr int64_t kMostMarks = 256;

  struct Place {
    ChangeMerger changes;
    int64_t next_root_row = 0;
    int64_t row = -1;
    uint64_t id = 0;
    const std::byte* changed = nullptr;  // If null, the row is the root's `root_row`.
    int64_t root_row = 0;
  };

  // Takes the next id that has a row. Without one, it returns false and keeps the current row.
  absl::StatusOr<bool> Advance() {
    while (true) {
      SHOAL_ASSIGN_OR_RETURN(const std::optional<uint64_t> root_id,
                             root_ids_.Of(at_.next_root_row));
      if (at_.changes.done() || (root_id && *root_id < at_.changes.id())) {
        if (!root_id) return false;
        at_.id = *root_id;
        at_.changed = nullptr;
        at_.root_row = at_.next_root_row++;
        return true;
      }
      const uint64_t id = at_.changes.id();
      const std::byte* row = at_.changes.row();
      at_.changes.Next();
      if (root_id == id) ++at_.next_root_row;
      if (row == nullptr) continue;
      at_.id = id;
      at_.changed = row;
      return true;
    }
  }

  const DeltaChain& chain_;
  const Table& table_;
  RowIds root_ids_;
  RowWindow root_rows_;
  Place at_;
  // The places before each `mark_rows_`-th row so far. A search among the keys goes back to them.
  std::vector<Place> marks_;
  const int64_t mark_rows_ = table_.weight.rows / kMostMarks + 1;
};

DeltaChain::DeltaChain(std::unique_ptr<TensorStore> delta) : delta_(std::move(delta)) {}
DeltaChain::~DeltaChain() = default;

absl::StatusOr<std::unique_ptr<DeltaChain>> DeltaChain::Open(std::unique_ptr<TensorStore> delta,
                                                             std::span<const TableSpec> tables) {
  std::unique_ptr<DeltaChain> chain(new DeltaChain(std::move(delta)));
  // The bases lie beside the folder itself, and not beside a link to it.
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(chain->folder(), error);
  if (error) return BadInput(chain->folder().string(), ": ", error.message());
  chain->links_.push_back({folder, chain->manifest().checksum});
  for (const TableSpec& table : tables) SHOAL_RETURN_IF_ERROR(chain->AddTable(table));
  return chain;
}

absl::Status DeltaChain::AddTable(const TableSpec& spec) {
  const StoredTensor* changed = delta_->Find(TableTensorName(spec, kChangedWeight));
  const auto& key_counts = manifest().base->key_counts;
  if (changed == nullptr || spec.keyed != key_counts.contains(spec.name)) {
    return BadInput(folder().string(), " is not a valid delta: it lacks table '", spec.name, "'");
  }
  const int64_t rows = spec.keyed ? key_counts.at(spec.name) : spec.rows;
  tables_.push_back({.spec = spec,
                     .weight = {TableTensorName(spec), changed->type, rows, changed->cols},
                     .keys = {TableTensorName(spec, kKeysPart), DType::kUint64, rows, 1}});
  return absl::OkStatus();
}

absl::StatusOr<TensorStore*> DeltaChain::Root() {
  if (root_ != nullptr) return root_.get();
  std::vector<Link> links = links_;
  std::set<std::filesystem::path> seen = {links.front().folder};
  std::unique_ptr<TensorStore> store;
  for (Manifest::Base base = *manifest().base;; base = *store->manifest().base) {
    const std::filesystem::path folder = links.front().folder.parent_path() / base.folder;
    const std::string needs =
        Cat(links.back().folder.string(), " is a delta on ", Excerpt(base.folder));
    if (!seen.insert(folder).second) {
      return BadInput(needs, ", which makes a cycle; give each folder the name that it had");
    }
    if (!IsOnDisk(folder / kManifestFile)) {
      return BadInput(needs, ", which is missing; that export must lie beside it, as ",
                      folder.string());
    }
    SHOAL_ASSIGN_OR_RETURN(store, TensorStore::Open(folder));
    if (store->manifest().checksum != base.checksum) {
      return BadInput(needs, ", but ", folder.string(), " is not the export that it was made from",
                      ": its checksum is ", store->manifest().checksum, ", not ", base.checksum);
    }
    if (!store->manifest().base) break;
    links.push_back({folder, base.checksum});
  }
  SHOAL_RETURN_IF_ERROR(CheckRoot(*store));
  links_ = std::move(links);
  root_ = std::move(store);
  return root_.get();
}

absl::Status DeltaChain::CheckRoot(const TensorStore& root) const {
  for (const Table& table : tables_) {
    const StoredTensor* weight = root.Find(table.weight.name);
    const int64_t rows = weight == nullptr ? 0 : weight->rows;
    for (const StoredTensor* tensor : {&table.weight, &table.keys}) {
      if (tensor == &table.keys && !table.spec.keyed) continue;
      SHOAL_RETURN_IF_ERROR(
          WithContext(FindTensor(root, tensor->name, tensor->type, rows, tensor->cols).status(),
                      Cat("the base of ", folder().string())));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> DeltaChain::BaseNames() {
  SHOAL_ASSIGN_OR_RETURN(const TensorStore* root, Root());
  std::vector<std::string> names;
  for (size_t i = 1; i < links_.size(); ++i) names.push_back(links_[i].folder.filename());
  names.push_back(root->folder().filename());
  return names;
}

absl::StatusOr<MappedDeltas> DeltaChain::MapAll(bool copy) {
  SHOAL_RETURN_IF_ERROR(Root().status());
  return MapDeltas(links_, copy);
}

absl::StatusOr<MappedDeltas> DeltaChain::MapDeltas(std::span<const Link> links, bool copy) const {
  MappedDeltas mapped;
  mapped.changes.resize(tables_.size());
  for (auto link = links.rbegin(); link != links.rend(); ++link) {
    SHOAL_ASSIGN_OR_RETURN(auto store, TensorStore::Open(link->folder));
    if (store->manifest().checksum != link->checksum) {
      return BadInput(link->folder.string(), " was replaced while it was read");
    }
    SHOAL_RETURN_IF_ERROR(store->Verify());
    for (size_t i = 0; i < tables_.size(); ++i) {
      SHOAL_ASSIGN_OR_RETURN(mapped.changes[i].emplace_back(),
                             MapTableChanges(*store, tables_[i].spec, tables_[i].weight,
                                             copy ? &mapped.copies : nullptr));
    }
    store->CloseFiles();
    mapped.stores.push_back(std::move(store));
  }
  return mapped;
}

const DeltaChain::Table* DeltaChain::TableOf(std::string_view tensor) const {
  const auto found = std::ranges::find_if(tables_, [&](const Table& table) {
    return tensor == table.weight.name || (table.spec.keyed && tensor == table.keys.name);
  });
  return found == tables_.end() ? nullptr : &*found;
}

const StoredTensor* DeltaChain::Find(std::string_view name) const {
  const Table* table = TableOf(name);
  if (table == nullptr) return delta_->Find(name);
  return name == table->weight.name ? &table->weight : &table->keys;
}

absl::StatusOr<std::unique_ptr<DeltaChain::Cursor>> DeltaChain::NewCursor(const Table& table) {
  if (mapped_.stores.empty()) {
    SHOAL_ASSIGN_OR_RETURN(mapped_, MapAll());
  }
  return std::make_unique<Cursor>(*this, table, mapped_.changes[&table - tables_.data()]);
}

absl::Status DeltaChain::Read(const StoredTensor& tensor, const Region& region, Sink sink) {
  constexpr int64_t kBlockBytes = 1 << 20;
  const Table* table = TableOf(tensor.name);
  if (table == nullptr) return delta_->Read(tensor, region, sink);
  if (region.rows == 0 || region.cols == 0) return absl::OkStatus();
  const bool reads_keys = tensor.name != table->weight.name;
  // The cursor is put back only if all went well. Meanwhile the sink may call Read itself.
  std::unique_ptr<Cursor> cursor = std::move(cursors_[reads_keys ? 1 : 0]);
  if (cursor == nullptr || &cursor->table() != table) {
    SHOAL_ASSIGN_OR_RETURN(cursor, NewCursor(*table));
  }
  const int64_t row_bytes = tensor.cols * SizeOf(tensor.type);
  std::vector<std::byte> bytes;
  for (int64_t row = region.first_row, end = row + region.rows; row < end;) {
    const int64_t count = std::clamp<int64_t>(kBlockBytes / row_bytes, 1, end - row);
    bytes.resize(count * row_bytes);
    for (int64_t i = 0; i < count; ++i) {
      SHOAL_RETURN_IF_ERROR(cursor->MoveTo(row + i));
      SHOAL_ASSIGN_OR_RETURN(const std::byte* from, reads_keys ? cursor->key() : cursor->Weights());
      std::memcpy(&bytes[i * row_bytes], from, row_bytes);
    }
    const Matrix block = {bytes.data(), tensor.type, count, tensor.cols, tensor.cols};
    SHOAL_RETURN_IF_ERROR(
        sink(row, region.first_col, block.Columns(region.first_col, region.cols)));
    row += count;
  }
  cursors_[reads_keys ? 1 : 0] = std::move(cursor);
  return absl::OkStatus();
}

absl::StatusOr<Matrix> DeltaChain::Map(const StoredTensor& tensor) {
  if (TableOf(tensor.name) == nullptr) return delta_->Map(tensor);
  return BadInput(folder().string(), " is a delta, so ", tensor.name, " cannot be mapped");
}

absl::Status DeltaChain::CheckHeaders() {
  SHOAL_ASSIGN_OR_RETURN(TensorStore* const root, Root());
  for (const Link& link : links_) {
    SHOAL_ASSIGN_OR_RETURN(const auto store, TensorStore::Open(link.folder));
    SHOAL_RETURN_IF_ERROR(store->CheckHeaders());
  }
  return root->CheckHeaders();
}

absl::Status DeltaChain::Verify() {
  for (const Table& table : tables_) {  // The first cursor checks the deltas' checksums.
    SHOAL_ASSIGN_OR_RETURN(const auto cursor, NewCursor(table));
    SHOAL_RETURN_IF_ERROR(cursor->MoveTo(table.weight.rows - 1));
  }
  SHOAL_ASSIGN_OR_RETURN(TensorStore* const root, Root());
  return root->Verify();
}

void DeltaChain::CloseFiles() {
  delta_->CloseFiles();
  if (root_ != nullptr) root_->CloseFiles();
}

}  // namespace shoal

#include "engine/serving/served_tables.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/saved/delta/delta_chain.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "engine/serving/sorted_keys.h"
#include "kernels/runtime/cpu/parallel.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

absl::Status TableDoesNotFit(const TableSpec& table, const absl::Status& shortage, bool on_cpu) {
  if (shortage.ok()) return shortage;
  return BadInput("table '", table.name, "' does not fit: ", shortage.message(),
                  on_cpu ? "; map it" : "; score on the CPU, which maps it",
                  ", or export with fewer bits");
}

}  // namespace

ServedTables::ServedTables(Device& device, RowType type, Access access,
                           std::shared_ptr<Copies> copies)
    : device_(device), type_(type), access_(access), copies_(std::move(copies)) {}

absl::StatusOr<std::unique_ptr<ServedTables>> ServedTables::Open(const SavedModel& model,
                                                                 Device& device, Access access,
                                                                 const OnProgress& on_progress) {
  // OpenSavedModel has checked this type, and each table's tensor.
  const RowType type = RowTypeNamed(model.store->manifest().table_type).value();
  std::unique_ptr<ServedTables> served(
      new ServedTables(device, type, access, std::make_shared<Copies>(Copies{Arena(device)})));
  TensorStore* root = model.store.get();
  MappedDeltas deltas;
  if (model.chain != nullptr) {
    SHOAL_ASSIGN_OR_RETURN(root, model.chain->Root());
    SHOAL_ASSIGN_OR_RETURN(deltas, model.chain->MapAll(access == Access::kCopy));
  }
  for (size_t i = 0; i < model.config.tables.size(); ++i) {
    const TableSpec& table = model.config.tables[i];
    SHOAL_RETURN_IF_ERROR(served->AddBase(*root, table, on_progress));
    if (model.chain == nullptr) continue;
    SHOAL_RETURN_IF_ERROR(served->MakeOverlay(table, deltas.changes[i], served->tables_[i]));
  }
  return served;
}

absl::StatusOr<std::unique_ptr<ServedTables>> ServedTables::After(const SavedModel& delta) const {
  SHOAL_ASSIGN_OR_RETURN(const MappedDeltas mapped, delta.chain->MapLast(access_ == Access::kCopy));
  std::unique_ptr<ServedTables> served(new ServedTables(device_, type_, access_, copies_));
  for (size_t i = 0; i < delta.config.tables.size(); ++i) {
    const TableSpec& table = delta.config.tables[i];
    const auto old = std::ranges::find_if(tables_, [&](const Table& each) {
      const Base& base = each.base;
      return base.name == table.name && base.dim == table.dim && base.keyed == table.keyed;
    });
    if (old == tables_.end() || delta.store->manifest().table_type != RowTypeName(type_)) {
      return BadInput(delta.store->folder().string(), " is not a valid delta: table '", table.name,
                      "' is not as in its base");
    }
    const TableChanges changes[] = {{.count = std::ssize(old->overlay.ids),
                                     .rows = old->overlay.rows.data(),
                                     .ids = old->overlay.ids.data(),
                                     .removed = old->overlay.removed},
                                    mapped.changes[i].front()};
    served->tables_.push_back({.base = old->base});
    SHOAL_RETURN_IF_ERROR(MakeOverlay(table, changes, served->tables_.back()));
  }
  return served;
}

absl::Status ServedTables::AddBase(TensorStore& store, const TableSpec& table,
                                   const OnProgress& on_progress) {
  const bool on_cpu = device_.kind() == DeviceKind::kCpu;
  const auto map = [&](const StoredTensor& tensor) -> absl::StatusOr<const void*> {
    if (access_ == Access::kCopy) {
      SHOAL_ASSIGN_OR_RETURN(const Matrix copy, copies_->keys.Add(store, tensor));
      return copy.data;
    }
    const auto pass = [&](int64_t /*row*/, int64_t /*col*/, const Matrix& /*block*/) {
      if (on_progress) on_progress();
      return absl::OkStatus();
    };
    if (access_ == Access::kVerifyAndMap || !on_cpu) {
      SHOAL_RETURN_IF_ERROR(store.Read(tensor, {0, 0, tensor.rows, tensor.cols}, pass));
    }
    SHOAL_ASSIGN_OR_RETURN(const Matrix mapped, store.Map(tensor));
    return mapped.data;
  };
  const StoredTensor& stored = *store.Find(TableTensorName(table));
  tables_.push_back({.base = {table.name, table.dim, table.keyed, stored.rows}});
  Base& base = tables_.back().base;
  if (base.count == 0) return absl::OkStatus();
  if (table.keyed) {
    SHOAL_ASSIGN_OR_RETURN(const void* keys, map(*store.Find(TableTensorName(table, kKeysPart))));
    base.keys = std::span(static_cast<const uint64_t*>(keys), base.count);
  }
  if (on_cpu && access_ != Access::kCopy) {
    SHOAL_ASSIGN_OR_RETURN(const void* rows, map(stored));
    base.rows = static_cast<const std::byte*>(rows);
    return absl::OkStatus();
  }
  auto* copy = copies_->rows.New<std::byte>(base.count * RowBytes(type_, table.dim));
  SHOAL_RETURN_IF_ERROR(TableDoesNotFit(table, copies_->rows.status(), on_cpu));
  base.rows = copy;
  const NamedTensor tensor = {.name = stored.name,
                              .rows = stored.rows,
                              .cols = stored.cols,
                              .values = {copy, stored.type, stored.rows, stored.cols, stored.cols}};
  return LoadTensors(store, {&tensor, 1}, device_, on_progress);
}

absl::Status ServedTables::MakeOverlay(const TableSpec& spec, std::span<const TableChanges> deltas,
                                       Table& table) const {
  const int64_t row_bytes = RowBytes(type_, spec.dim);
  Overlay& overlay = table.overlay;
  std::vector<const std::byte*> sources;
  for (ChangeMerger changes(deltas, row_bytes); !changes.done(); changes.Next()) {
    const uint64_t id = changes.id();
    if (!spec.keyed && id >= static_cast<uint64_t>(spec.rows)) break;  // The table has shrunk.
    if (changes.row() != nullptr) {
      overlay.ids.push_back(id);
      sources.push_back(changes.row());
    } else if (FindSortedKey(table.base.keys, id) != kNoSuchKey) {
      overlay.removed.push_back(id);
    }
  }
  overlay.ids.shrink_to_fit();
  overlay.rows.reserve(sources.size() * row_bytes);
  for (const std::byte* row : sources)
    overlay.rows.insert(overlay.rows.end(), row, row + row_bytes);
  if (device_.kind() == DeviceKind::kCpu) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device_.NewStream(Priority::kLow));
  return TableDoesNotFit(spec, overlay.on_gpu.Assign(device_, *stream, overlay.rows),
                         /*on_cpu=*/false);
}

int64_t ServedTables::bytes() const {
  int64_t bytes = 0;
  for (const Table& table : tables_) {
    bytes += table.base.count * RowBytes(type_, table.base.dim) + std::ssize(table.overlay.rows);
  }
  return bytes;
}

PackedFeature ServedTables::Describe(int table) const {
  const auto& [base, overlay] = tables_[table];
  const bool on_cpu = device_.kind() == DeviceKind::kCpu;
  return {.table = base.rows,
          .rows = base.count,
          .dim = base.dim,
          .type = type_,
          .extra_table = on_cpu ? overlay.rows.data() : overlay.on_gpu.data(),
          .extra_rows = std::ssize(overlay.ids)};
}

int64_t ServedTables::Table::FindRow(uint64_t id) const {
  if (const int64_t row = FindSortedKey(overlay.ids, id); row != kNoSuchKey) {
    return base.count + row;
  }
  if (!base.keyed) {
    return id < static_cast<uint64_t>(base.count) ? static_cast<int64_t>(id) : kNoSuchKey;
  }
  if (FindSortedKey(overlay.removed, id) != kNoSuchKey) return kNoSuchKey;
  return FindSortedKey(base.keys, id);
}

std::vector<uint64_t> ServedTables::KeysInUse(int table,
                                              absl::FunctionRef<bool(uint64_t)> is_wanted) const {
  const Table& served = tables_[table];
  std::vector<uint64_t> keys;
  for (const uint64_t key : served.base.keys) {
    if (is_wanted(key) && FindSortedKey(served.overlay.ids, key) == kNoSuchKey &&
        FindSortedKey(served.overlay.removed, key) == kNoSuchKey) {
      keys.push_back(key);
    }
  }
  const int64_t of_base = std::ssize(keys);
  std::ranges::copy_if(served.overlay.ids, std::back_inserter(keys), is_wanted);
  std::ranges::inplace_merge(keys, keys.begin() + of_base);
  return keys;
}

int64_t ServedTables::FindRows(int table, std::span<const int64_t> ids, int64_t* rows) const {
  constexpr int64_t kSearchCost = 32;
  constexpr int64_t kLeastIdsForThreads = 2048;
  const Table& served = tables_[table];
  if (!served.base.keyed && served.overlay.ids.empty()) {
    std::ranges::copy(ids, rows);
    return 0;
  }
  const auto find = [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) rows[i] = served.FindRow(static_cast<uint64_t>(ids[i]));
  };
  const int64_t count = std::ssize(ids);
  count < kLeastIdsForThreads ? find(0, count) : ParallelFor(count, kSearchCost, find);
  return std::count(rows, rows + count, kNoSuchKey);
}

}  // namespace shoal

#include "engine/checkpoint/start/pretrained.h"

#include <algorithm>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/checkpoint/start/row_writer.h"
#include "engine/cluster/in_step.h"
#include "io/vectors/vector_file.h"
#include "kernels/runtime/units.h"
#include "optim/rules/ftrl.h"

namespace shoal {
namespace {

// What one rank has loaded. Of several shards with the same rows, only one counts.
struct LoadedVectors {
  int64_t read = 0;
  int64_t taken = 0;  // The others share their row with an earlier id.
};

// Loads one shard. Its rank reads all ids, and keeps a few words for each of the shard's.
class PretrainedShard {
 public:
  PretrainedShard(const VectorSpec& spec, VectorFile& file, const TableView& view,
                  const OnProgress& on_progress)
      : spec_(spec), file_(file), view_(view), on_progress_(on_progress) {}

  // `keyed` is null for a table without keys.
  absl::StatusOr<LoadedVectors> Load(const KeyedShard* keyed, Device& device, Stream& stream) {
    const IdColumn& feature = spec_.feature;
    if (file_.rows() == 0) return BadInput(spec_.path, " has no rows");
    const bool shares_rows = keyed == nullptr && feature.mapping != IdMapping::kIndex;
    if (file_.rows() > feature.rows && !shares_rows) {
      return BadInput(spec_.path, " has ", file_.rows(), " vectors, and the table only ",
                      Counted(feature.rows, "row"), "; ",
                      keyed != nullptr ? AskForRoom() : "raise `rows`");
    }
    RowWriter writer(device, stream, view_);
    if (file_.is_matrix() && file_.rows() <= feature.rows && keyed == nullptr &&
        feature.mapping != IdMapping::kHash) {
      const int64_t rows = std::clamp<int64_t>(file_.rows() - view_.first_row, 0, view_.rows);
      SHOAL_RETURN_IF_ERROR(Copy(view_.first_row, view_.first_row + rows, writer,
                                 [&](int64_t row) { return row - view_.first_row; }));
      return LoadedVectors{rows, rows};
    }

    SHOAL_RETURN_IF_ERROR(ListIds(keyed));
    const int64_t read = std::ssize(entries_);
    SHOAL_RETURN_IF_ERROR(KeepOneIdForEachRow());
    if (keyed != nullptr) SHOAL_RETURN_IF_ERROR(AdmitKeys(*keyed, stream));
    if (entries_.empty()) return LoadedVectors();
    std::ranges::sort(entries_, {}, &Entry::file_row);
    auto next = entries_.begin();
    const auto row_of = [&](int64_t row) {
      return next != entries_.end() && next->file_row == row ? (next++)->row : KeyedShard::kNoRow;
    };
    SHOAL_RETURN_IF_ERROR(Copy(next->file_row, entries_.back().file_row + 1, writer, row_of));
    return LoadedVectors{read, std::ssize(entries_)};
  }

 private:
  struct Entry {
    int64_t row;  // In the shard. Until AdmitKeys, that of a keyed table only stands for its key.
    uint64_t key;
    int64_t file_row;
  };

  // Partitions fill unevenly, and a tenth more is six deviations of their load.
  std::string AskForRoom() const {
    const int64_t rows = std::max(file_.rows(), spec_.feature.rows);
    return Cat("raise `rows` to ", rows + CeilDiv(rows, 10), " or more");
  }

  absl::Status ListIds(const KeyedShard* keyed) {
    const uint64_t least = keyed != nullptr ? keyed->first_key() : view_.first_row;
    const uint64_t greatest = keyed != nullptr ? keyed->last_key() : least + view_.rows - 1;
    return file_.ReadIds([&](int64_t file_row, std::span<const VectorId> ids) {
      on_progress_();
      for (const VectorId& id : ids) {
        const auto mapped = static_cast<uint64_t>(id.mapped);
        if (mapped >= least && mapped <= greatest) {
          entries_.push_back({static_cast<int64_t>(mapped - least), id.key, file_row});
        }
        ++file_row;
      }
      return absl::OkStatus();
    });
  }

  // Of the ids that share a row, the first in the file gets it.
  absl::Status KeepOneIdForEachRow() {
    const auto id_of = [](const Entry& entry) { return std::pair(entry.row, entry.key); };
    std::ranges::sort(entries_, {}, [](const Entry& entry) {
      return std::tie(entry.row, entry.key, entry.file_row);
    });
    if (const auto twice = std::ranges::adjacent_find(entries_, {}, id_of);
        twice != entries_.end()) {
      return BadInput(spec_.path, ": rows ", file_.NumberOf(twice[0].file_row), " and ",
                      file_.NumberOf(twice[1].file_row), " have the same id");
    }
    on_progress_();
    size_t kept = 0;
    for (const Entry& entry : entries_) {
      if (kept == 0 || entries_[kept - 1].row != entry.row) {
        entries_[kept++] = entry;
      } else if (entry.file_row < entries_[kept - 1].file_row) {
        entries_[kept - 1] = entry;
      }
    }
    entries_.resize(kept);
    return absl::OkStatus();
  }

  absl::Status AdmitKeys(const KeyedShard& shard, Stream& stream) {
    std::vector<uint64_t> keys(entries_.size());
    std::ranges::transform(entries_, keys.begin(), &Entry::key);
    SHOAL_ASSIGN_OR_RETURN(const std::vector<int64_t> rows,
                           shard.ReplaceKeys(stream, keys, std::vector<uint32_t>(keys.size())));
    if (std::ranges::count(rows, KeyedShard::kNoRow) > 0) {
      return BadInput("not all ", file_.rows(), " ids of ", spec_.path, " find room in ",
                      spec_.feature.rows, " rows, since keys do not spread quite evenly; ",
                      AskForRoom());
    }
    for (size_t i = 0; i < rows.size(); ++i) entries_[i].row = rows[i];
    return absl::OkStatus();
  }

  // `row_of` is asked for each row of the file from `begin` to `end`, in order.
  absl::Status Copy(int64_t begin, int64_t end, RowWriter& writer, const auto& row_of) {
    const auto copy = [&](int64_t first, std::span<const double> values) {
      on_progress_();
      const int64_t stop = std::min(end, first + std::ssize(values) / spec_.dim);
      for (int64_t file_row = std::max(begin, first); file_row < stop; ++file_row) {
        const int64_t row = row_of(file_row);
        if (row == KeyedShard::kNoRow) continue;
        const absl::Status added = writer.Add(row, &values[(file_row - first) * spec_.dim]);
        if (!added.ok()) {
          return WithContext(added, Cat(spec_.path, ", row ", file_.NumberOf(file_row)));
        }
      }
      return absl::OkStatus();
    };
    SHOAL_RETURN_IF_ERROR(file_.ReadVectors(begin, end, copy));
    return writer.Flush();
  }

  const VectorSpec& spec_;
  VectorFile& file_;
  const TableView& view_;
  const OnProgress& on_progress_;
  std::vector<Entry> entries_;
};

absl::StatusOr<LoadedVectors> LoadVectors(const Config& config, int table, const TableView& view,
                                          const KeyedShard* keyed, Device& device,
                                          const OnProgress& on_progress) {
  const DataSpec& data = config.data.spec;
  const VectorSpec spec = {
      .path = config.pretrained[table].file,
      .tensor = config.pretrained[table].tensor,
      .dim = config.tables[table].dim,
      .feature = *std::ranges::find(data.features, config.tables[table].name, &IdColumn::table),
      .list_separator = data.list_separator};
  SHOAL_ASSIGN_OR_RETURN(const auto file, VectorFile::Open(spec));
  SHOAL_ASSIGN_OR_RETURN(const auto stream, device.NewStream(Priority::kLow));
  return PretrainedShard(spec, *file, view, on_progress).Load(keyed, device, *stream);
}

absl::StatusOr<LoadedVectors> LoadOwnShard(const Config& config, int table, Cluster& cluster,
                                           const Model& model, const OnProgress& on_progress) {
  const auto shards = model.tables().Shards();
  const auto shard = std::ranges::find(shards, table, &std::pair<int, TableView>::first);
  if (shard == shards.end()) return LoadedVectors();
  const std::vector<KeyedShard> keyed_shards = model.tables().KeyedShards();
  const auto keyed = std::ranges::find(keyed_shards, table, &KeyedShard::table);
  SHOAL_ASSIGN_OR_RETURN(
      const LoadedVectors loaded,
      LoadVectors(config, table, shard->second, keyed == keyed_shards.end() ? nullptr : &*keyed,
                  *cluster.device, on_progress));
  const bool is_copy = cluster.world.rank() != 0 &&
                       model.tables().spec().plan.tables[table].sharding == Sharding::kReplicated;
  return is_copy || shard->second.first_col != 0 ? LoadedVectors() : loaded;
}

void ReportVectors(const TableSpec& table, const std::string& path, const LoadedVectors& loaded,
                   Reporter& reporter) {
  const std::string name = Cat("tables.", table.name);
  reporter.Note(
      Cat(name, ": ", loaded.taken, " of its ", Counted(table.rows, "row"), " start from ", path));
  if (loaded.taken < loaded.read) {
    reporter.Warn(Cat(name, ": ", loaded.read - loaded.taken, " of the ", loaded.read, " ids of ",
                      path, " share a row with an earlier one, and read its vector; `ids: key` ",
                      "gives each id a row of its own"));
  }
  if (RuleOf(table).name == Ftrl::kName) {
    reporter.Warn(Cat(name, ": ftrl computes weights from its state, so a row's first update ",
                      "erases its pretrained values; use another rule to keep them"));
  }
}

}  // namespace

absl::Status LoadPretrainedShard(const Config& config, int table, const TableView& view,
                                 const KeyedShard* keyed, Device& device) {
  return LoadVectors(config, table, view, keyed, device, [] {}).status();
}

absl::Status LoadPretrainedRows(const Config& config, std::span<const std::string> loaded,
                                Cluster& cluster, Model& model, Reporter& reporter) {
  for (int index = 0; index < std::ssize(config.pretrained); ++index) {
    const TableSpec& table = config.tables[index];
    const std::string& path = config.pretrained[index].file;
    const std::string key = Cat("tables.", table.name, ".init_from");
    const bool is_loaded = std::ranges::find(loaded, table.name) != loaded.end();
    if (path.empty() && !is_loaded && table.keyed && !table.trainable) {
      return World::OnAllRanks(BadInput(
          "tables.", table.name,
          " has `ids: key` and does not train, so no id would ever get a row; give it init_from"));
    }
    if (path.empty()) continue;
    if (is_loaded) {
      reporter.Note(Cat(key, " is not read, since the warm start has loaded this table"));
      continue;
    }
    LoadedVectors mine;
    const auto load = [&](const OnProgress& on_progress) {
      const auto own = LoadOwnShard(config, index, cluster, model, on_progress);
      SHOAL_RETURN_IF_ERROR(WithContext(own.status(), key));
      mine = *own;
      return model.PrepareWeights();
    };
    SHOAL_RETURN_IF_ERROR(WorkInStep(cluster.world, config.cluster.timeout_s, load));
    LoadedVectors sum;
    for (const LoadedVectors& rank : cluster.world.AllGatherOne(mine)) {
      sum.read += rank.read;
      sum.taken += rank.taken;
    }
    ReportVectors(table, path, sum, reporter);
  }
  return absl::OkStatus();
}

}  // namespace shoal

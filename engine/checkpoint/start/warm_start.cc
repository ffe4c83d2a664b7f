#include <algorithm>
#include <functional>

#include "absl/strings/str_join.h"
#include "engine/checkpoint/load_keyed.h"
#include "engine/checkpoint/start/changed_meanings.h"
#include "engine/checkpoint/start/row_writer.h"
#include "engine/checkpoint/start/run_start.h"
#include "engine/cluster/in_step.h"
#include "engine/cluster/same_run.h"
#include "engine/config/names.h"
#include "engine/saved/saved_model.h"
#include "engine/saved/tensors/weights.h"
#include "engine/saved/trained_files.h"
#include "optim/rules/ftrl.h"
#include "sharding/tables/table_shard.h"

namespace shoal {
namespace {

constexpr char kInitFromKey[] = "checkpoint.init_from";

absl::StatusOr<SavedModel> OpenSource(const World& world, const std::string& path) {
  const Wait wait(world, "the disk");
  absl::StatusOr<SavedModel> saved = OpenSavedModel(path);
  SHOAL_RETURN_IF_ERROR(world.Agree(WithContext(saved.status(), kInitFromKey)));
  SHOAL_RETURN_IF_ERROR(CheckSameModel(world, *saved->store));
  return saved;
}

const TableSpec* FindTable(const Config& config, const std::string& name) {
  const auto found = std::ranges::find(config.tables, name, &TableSpec::name);
  return found == config.tables.end() ? nullptr : &*found;
}

IdMapping MappingOf(const Config& config, const TableSpec& table) {
  return std::ranges::find(config.data.spec.features, table.name, &IdColumn::table)->mapping;
}

// An id must find the row that it had.
absl::Status CheckSameRows(const TableSpec& table, IdMapping mapping, const TableSpec& old,
                           IdMapping old_mapping) {
  const auto refuse = [&](const char* key, const auto& here, const auto& there, const char* why) {
    return BadInput("tables.", table.name, ".", key, " is ", here, " here but ", there, " there",
                    why, "; undo that, or rename the table to start it anew");
  };
  if (table.dim != old.dim) return refuse("dim", table.dim, old.dim, "");
  constexpr char kWhy[] = ", so its ids would find other rows";
  const auto refuse_ids = [&](const char* why) {
    return refuse("ids", NameOf(mapping, kMappingNames), NameOf(old_mapping, kMappingNames), why);
  };
  if (table.keyed && old.keyed) return absl::OkStatus();
  if (table.keyed)
    return refuse_ids(", and only a keyed table stores which ids its rows belong to");
  if (old.keyed || (mapping == IdMapping::kHash) != (old_mapping == IdMapping::kHash)) {
    return refuse_ids(kWhy);
  }
  const bool numbered = mapping == IdMapping::kIndex && old_mapping == IdMapping::kIndex;
  if (table.rows != old.rows && !numbered) return refuse("rows", table.rows, old.rows, kWhy);
  return absl::OkStatus();
}

class WarmStarter {
 public:
  WarmStarter(const Config& config, const SavedModel& saved, Device& device, Stream& stream,
              const OnProgress& on_progress)
      : config_(config),
        saved_(saved),
        device_(device),
        stream_(stream),
        on_progress_(on_progress) {}

  absl::Status Run(const Model& model, Reporter& reporter) {
    for (const TableSpec& table : config_.tables) SHOAL_RETURN_IF_ERROR(MatchTable(table));
    for (const auto& [index, view] : model.tables().Shards()) {
      if (!view.keyed) SHOAL_RETURN_IF_ERROR(LoadShard(config_.tables[index], view));
    }
    for (const KeyedShard& shard : model.tables().KeyedShards()) {
      SHOAL_RETURN_IF_ERROR(LoadKeyedShard(config_.tables[shard.table], shard));
    }
    for (NamedTensor& tensor : model.dense().parameters().Tensors()) {
      // The raw weights too start from those that the source was evaluated with.
      tensor.name = WithoutRawSuffix(tensor.name);
      SHOAL_RETURN_IF_ERROR(LoadDense(tensor));
    }
    return Report(reporter);
  }

 private:
  // Optimizer state means something else under another rule.
  bool KeepsState(const TableSpec& table, const TableSpec& old) const {
    return store_->manifest().kind == Manifest::Kind::kCheckpoint && table.trainable &&
           old.trainable && table.optimizer.rule == old.optimizer.rule &&
           table.column_blocks == old.column_blocks;
  }

  absl::Status MatchTable(const TableSpec& table) {
    const std::string name = Cat("tables.", table.name);
    const TableSpec* old = FindTable(old_, table.name);
    if (old == nullptr) {
      new_.push_back(name);
      return absl::OkStatus();
    }
    SHOAL_RETURN_IF_ERROR(
        CheckSameRows(table, MappingOf(config_, table), *old, MappingOf(old_, *old)));
    loaded_.push_back(name);
    if (table.rows != old->rows && !table.keyed) {
      (table.rows > old->rows ? new_ : dropped_)
          .push_back(Cat("the rows of ", name, " from ", std::min(table.rows, old->rows)));
    }
    const RuleInfo& rule = RuleOf(table);
    if (rule.element_states + rule.row_states > 0 && !KeepsState(table, *old)) {
      new_.push_back(Cat("the optimizer state of ", name));
      if (rule.name == Ftrl::kName) erased_.push_back(name);
    }
    return absl::OkStatus();
  }

  bool IsStoredAlike(const TableSpec& table, const TableSpec& old) const {
    return store_->manifest().kind == Manifest::Kind::kCheckpoint && table.dtype == old.dtype &&
           table.column_blocks == old.column_blocks;
  }

  // The shard's tensors that the source has bit for bit.
  std::vector<NamedTensor> ExactTensors(const TableSpec& table, const TableSpec& old,
                                        const TableView& view) const {
    std::vector<NamedTensor> tensors = ShardTensors(table, view);
    std::erase_if(tensors, [&](const NamedTensor& tensor) {
      return !(IsOptimizerState(tensor.name) ? KeepsState(table, old) : IsStoredAlike(table, old));
    });
    return tensors;
  }

  absl::Status LoadShard(const TableSpec& table, const TableView& view) {
    const TableSpec* old = FindTable(old_, table.name);
    const int64_t rows = old == nullptr ? 0 : std::min(view.rows, old->rows - view.first_row);
    if (rows <= 0) return absl::OkStatus();
    std::vector<NamedTensor> exact = ExactTensors(table, *old, view);
    for (NamedTensor& tensor : exact) {
      tensor.rows = old->rows;
      tensor.values.rows = rows;
    }
    SHOAL_RETURN_IF_ERROR(LoadTensors(*store_, exact, device_, on_progress_));
    if (IsStoredAlike(table, *old)) return absl::OkStatus();
    return Convert(*old, view, view.first_row, rows, std::identity());
  }

  absl::Status LoadKeyedShard(const TableSpec& table, const KeyedShard& shard) {
    const TableSpec* old = FindTable(old_, table.name);
    if (old == nullptr) return absl::OkStatus();
    SHOAL_ASSIGN_OR_RETURN(const PlacedKeys placed, LoadKeys(*store_, *old, shard, stream_));
    SHOAL_RETURN_IF_ERROR(LoadPlacedRows(*store_, ExactTensors(table, *old, shard.view), placed,
                                         device_, on_progress_));
    if (IsStoredAlike(table, *old)) return absl::OkStatus();
    return Convert(*old, shard.view, placed.first_row, std::ssize(placed.rows),
                   [&](int64_t i) { return placed.rows[i]; });
  }

  // Copies the stored weights from `first_row` on, the i-th to the shard's row row_of(i).
  absl::Status Convert(const TableSpec& old, const TableView& view, int64_t first_row, int64_t rows,
                       const auto& row_of) {
    SHOAL_ASSIGN_OR_RETURN(TableReader reader, TableReader::Open(*store_, old));
    RowWriter writer(device_, stream_, view);
    for (int64_t done = 0; done < rows;) {
      on_progress_();
      SHOAL_ASSIGN_OR_RETURN(const TableReader::Rows read,
                             reader.Read(first_row + done, rows - done));
      for (int64_t i = 0; i < read.count; ++i, ++done) {
        if (row_of(done) == KeyedShard::kNoRow) continue;
        const absl::Status added = writer.Add(row_of(done), read.values + i * old.dim);
        if (!added.ok()) {
          return WithContext(added, Cat("table '", old.name, "', row ", first_row + done));
        }
      }
    }
    return writer.Flush();
  }

  absl::Status LoadDense(const NamedTensor& tensor) {
    const StoredTensor* stored = store_->Find(tensor.name);
    // The stored shape of 4-bit weights is that of their bytes.
    const auto old = std::ranges::find(old_dense_, tensor.name, &DenseTensor::name);
    const bool packed =
        old != old_dense_.end() && stored != nullptr && stored->type == DType::kByte;
    const bool fits = stored != nullptr && stored->rows == tensor.rows &&
                      (packed ? old->cols : stored->cols) == tensor.cols;
    if (IsOptimizerState(tensor.name)) {
      if (!fits || config_.dense_optimizer.rule != old_.dense_optimizer.rule)
        return absl::OkStatus();
    } else if (!fits && stored != nullptr && stored->cols == tensor.cols && IsPositions(tensor)) {
      return LoadFirstPositions(tensor, *stored);
    } else if (!fits) {
      if (std::ranges::count(new_, tensor.name) == 0) new_.push_back(tensor.name);
      return absl::OkStatus();
    } else if (std::ranges::count(loaded_, tensor.name) == 0) {
      loaded_.push_back(tensor.name);
    }
    on_progress_();
    std::vector<float> values(tensor.rows * tensor.cols);
    const Matrix rows = FloatMatrix(values.data(), tensor.rows, tensor.cols);
    RoundingError none;
    SHOAL_RETURN_IF_ERROR(packed ? ReadDenseRows(saved_, *old, 0, std::nullopt, rows, none)
                                 : ReadRows(*store_, *stored, 0, rows));
    return Fill(tensor, values);
  }

  bool IsPositions(const NamedTensor& tensor) const {
    return std::ranges::any_of(config_.model.blocks, [&](const BlockSpec& block) {
      return tensor.name == PositionVectors(block.name);
    });
  }

  // Positions count from a sequence's first token, so those that both models have mean the same.
  absl::Status LoadFirstPositions(const NamedTensor& tensor, const StoredTensor& stored) {
    const int64_t rows = std::min(tensor.rows, stored.rows);
    if (std::ranges::count(loaded_, tensor.name) == 0) {
      loaded_.push_back(tensor.name);
      (tensor.rows > rows ? new_ : dropped_)
          .push_back(Cat("the rows of ", tensor.name, " from ", rows,
                         " (there is one for each token of max_length, and for a candidate)"));
    }
    std::vector<float> values(rows * tensor.cols);
    SHOAL_RETURN_IF_ERROR(
        ReadRows(*store_, stored, 0, FloatMatrix(values.data(), rows, tensor.cols)));
    return Fill(tensor, values);
  }

  // `values` has the tensor's first rows.
  absl::Status Fill(const NamedTensor& tensor, const std::vector<float>& values) {
    for (int64_t row = 0; row < std::ssize(values) / tensor.cols; ++row) {
      stream_.Copy(tensor.values.At<float>(row), &values[row * tensor.cols], tensor.cols);
    }
    return stream_.Synchronize();
  }

  absl::Status Report(Reporter& reporter) {
    if (loaded_.empty()) return BadInput("it has no tensor in common with this model");
    for (const TableSpec& table : old_.tables) {
      if (FindTable(config_, table.name) == nullptr) dropped_.push_back(Cat("tables.", table.name));
    }
    for (const StoredTensor& tensor : store_->manifest().tensors) {
      if (tensor.name.starts_with("dense.") && !IsOptimizerState(tensor.name) &&
          std::ranges::find(loaded_, tensor.name) == loaded_.end()) {
        dropped_.push_back(tensor.name);
      }
    }
    const auto list = [](const std::vector<std::string>& names) {
      return names.empty() ? "none" : absl::StrJoin(names, ", ");
    };
    if (!saved_.choice.empty()) reporter.Note(saved_.choice);
    reporter.Note(Cat("warm start from ", store_->folder().string(), "\n  loaded: ", list(loaded_),
                      "\n  new: ", list(new_), "\n  dropped: ", list(dropped_)));
    for (const std::string& change : ChangedMeanings(config_, old_, loaded_)) reporter.Warn(change);
    if (!erased_.empty()) {
      reporter.Warn(Cat("ftrl computes weights from its state, which the source lacks for ",
                        list(erased_),
                        ". A row's first update erases its loaded values; to keep "
                        "them, use another rule, or start from a checkpoint trained with ftrl"));
    }
    return absl::OkStatus();
  }

  const Config& config_;
  const SavedModel& saved_;
  const Config& old_ = saved_.config;
  TensorStore* const store_ = saved_.store.get();
  const std::vector<DenseTensor> old_dense_ = old_.model.graph.Parameters();
  Device& device_;
  Stream& stream_;
  const OnProgress& on_progress_;
  std::vector<std::string> loaded_;
  std::vector<std::string> new_;
  std::vector<std::string> erased_;  // Loaded tables whose rule will not build on their values.
  std::vector<std::string> dropped_;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> WarmStart(const Config& config, Cluster& cluster,
                                                   Model& model, RunState& state,
                                                   Reporter& reporter) {
  const std::string& path = config.checkpoint.init_from;
  const World& world = cluster.world;
  SHOAL_ASSIGN_OR_RETURN(const SavedModel saved, OpenSource(world, path));
  state.fingerprints = TrainedFingerprints(saved.run);
  const auto load = [&](const OnProgress& on_progress) {
    if (world.rank() == 0) {
      SHOAL_RETURN_IF_ERROR(
          WithContext(CheckEvaluationIsUnseen(saved, config.data, reporter, on_progress), path));
    }
    SHOAL_ASSIGN_OR_RETURN(const auto stream, cluster.device->NewStream(Priority::kLow));
    SHOAL_RETURN_IF_ERROR(WithContext(
        WarmStarter(config, saved, *cluster.device, *stream, on_progress).Run(model, reporter),
        path));
    return model.PrepareWeights();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(
      world, config.cluster.timeout_s,
      [&](const OnProgress& on_progress) { return WithContext(load(on_progress), kInitFromKey); }));
  SHOAL_RETURN_IF_ERROR(WarnOfDroppedKeys(*saved.store, model, reporter));
  std::vector<std::string> loaded;
  for (const TableSpec& table : config.tables) {
    if (FindTable(saved.config, table.name) != nullptr) loaded.push_back(table.name);
  }
  return loaded;
}

}  // namespace shoal

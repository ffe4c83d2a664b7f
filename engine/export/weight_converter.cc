#include "engine/export/weight_converter.h"

#include <chrono>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/export/delta/table_differ.h"
#include "engine/export/export.h"
#include "engine/export/table_packer.h"
#include "engine/saved/tensors/keyed_tensors.h"
#include "engine/saved/tensors/weights.h"
#include "io/store/tensor_writer.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

struct ExportedWeights {
  int64_t bytes = 0;
  RoundingError error;  // Against the saved model's values.
};

Json WeightsJson(const ExportedWeights& weights, std::string_view type) {
  return {{"type", type},
          {"bytes", weights.bytes},
          {"relative_rms_error", weights.error.relative_rms()},
          {"largest_error", weights.error.largest()}};
}

// Tells the user every 10 s how far a pass has come.
struct ExportProgress {
  using Clock = std::chrono::steady_clock;

  void Add(int64_t bytes) {
    done += bytes;
    if (Clock::now() - noted < std::chrono::seconds(10)) return;
    reporter.Note(Cat(verb, " ", FormatBytes(done), " of ", FormatBytes(total)));
    noted = Clock::now();
  }

  Reporter& reporter;
  const char* verb = nullptr;
  int64_t total = 0;
  int64_t done = 0;
  Clock::time_point noted = Clock::now();
};

class WeightConverter {
 public:
  WeightConverter(const SavedModel& model, const WeightTypes& types, Reporter& reporter)
      : model_(model), types_(types), reporter_(reporter) {}

  void AddWholeTables() {
    for (const TableSpec& table : model_.config.tables) {
      ExportedWeights& weights = tables_.emplace_back();
      StoredTensor tensor = ExportedTableTensor(table, types_.tables);
      tensor.rows = RowsOf(table);
      AddPart(tensor, weights, [this, &table, &weights](int64_t first_row, const Matrix& rows) {
        if (!packer_ || &packer_->table() != &table) SHOAL_RETURN_IF_ERROR(OpenPacker(table));
        return packer_->Pack(first_row, rows.rows, static_cast<std::byte*>(rows.data),
                             weights.error);
      });
      if (!table.keyed) continue;
      const StoredTensor& keys = *store_.Find(TableTensorName(table, kKeysPart));
      AddPart(keys, weights, [this, &keys](int64_t first_row, const Matrix& rows) {
        return ReadRows(store_, keys, first_row, rows);
      });
    }
  }

  absl::Status AddChangedRows(TensorStore& base) {
    ExportProgress progress = {reporter_, "compared"};
    for (const TableSpec& table : model_.config.tables) {
      progress.total += RowsOf(table) * RowBytes(types_.tables, table.dim);
    }
    differ_.emplace(base);
    for (const TableSpec& table : model_.config.tables) {
      SHOAL_RETURN_IF_ERROR(OpenPacker(table));
      SHOAL_ASSIGN_OR_RETURN(
          differences_.emplace_back(),
          differ_->Compare(*packer_, [&](int64_t bytes) { progress.Add(bytes); }));
      tables_.push_back({.error = differences_.back().error});
      for (const SpooledTensor& part : differences_.back().tensors) {
        AddPart(part.tensor, tables_.back(), [part](int64_t first_row, const Matrix& rows) {
          const int64_t row_bytes = rows.cols * SizeOf(rows.type);
          const std::span into(static_cast<std::byte*>(rows.data), rows.rows * row_bytes);
          return part.spool->Read(part.offset + first_row * row_bytes, into);
        });
      }
    }
    return absl::OkStatus();
  }

  void AddDenseLayers() {
    for (const DenseTensor& dense : model_.config.model.graph.Parameters()) {
      const StoredTensor tensor = AsStoredTensor(dense, types_.dense, types_.int4_group);
      AddPart(tensor, dense_, [this, dense](int64_t first_row, const Matrix& rows) {
        const auto group =
            rows.type == DType::kByte ? std::optional(types_.int4_group) : std::nullopt;
        return ReadDenseRows(model_, dense, first_row, group, rows, dense_.error);
      });
    }
  }

  absl::Status Write(const std::filesystem::path& folder, Manifest& manifest) {
    ExportProgress progress = {reporter_, "exported", bytes_};
    const auto fill = [&](size_t part, int64_t first_row, const Matrix& rows) {
      SHOAL_RETURN_IF_ERROR(fills_[part](first_row, rows));
      progress.Add(rows.rows * rows.cols * SizeOf(rows.type));
      return absl::OkStatus();
    };
    return WriteTensorFile(folder, kExportTensorFile, parts_, fill, manifest);
  }

  Json Report() const {
    Json tables = Json::object();
    for (size_t i = 0; i < tables_.size(); ++i) {
      const TableSpec& table = model_.config.tables[i];
      Json& entry = tables[table.name] = {{"rows", table.rows}, {"dim", table.dim}};
      if (table.keyed) entry["keys"] = RowsOf(table);
      entry.update(WeightsJson(tables_[i], RowTypeName(types_.tables)));
      if (!differ_) continue;
      const TableDifference& rows = differences_[i];
      entry.update({{"changed", rows.changed}, {"added", rows.added}, {"removed", rows.removed}});
    }
    return {{"tables", tables}, {"dense", WeightsJson(dense_, PrecisionName(types_.dense))}};
  }

 private:
  using Fill = std::function<absl::Status(int64_t first_row, const Matrix& rows)>;

  int64_t RowsOf(const TableSpec& table) const { return store_.Find(TableTensorName(table))->rows; }

  void AddPart(const StoredTensor& tensor, ExportedWeights& weights, Fill fill) {
    parts_.push_back(
        {tensor.name, tensor.type, tensor.rows, tensor.cols, {0, 0, tensor.rows, tensor.cols}});
    fills_.push_back(std::move(fill));
    const int64_t bytes = tensor.rows * tensor.cols * SizeOf(tensor.type);
    weights.bytes += bytes;
    bytes_ += bytes;
  }

  absl::Status OpenPacker(const TableSpec& table) {
    SHOAL_ASSIGN_OR_RETURN(packer_, TablePacker::Open(store_, table, types_.tables));
    return absl::OkStatus();
  }

  const SavedModel& model_;
  TensorStore& store_ = *model_.store;
  WeightTypes types_;
  Reporter& reporter_;
  std::vector<TensorPart> parts_;
  std::vector<Fill> fills_;  // By part.
  int64_t bytes_ = 0;
  std::deque<ExportedWeights> tables_;  // In the config's order. The fills point into it.
  ExportedWeights dense_;
  std::optional<TablePacker> packer_;
  std::optional<TableDiffer> differ_;
  std::vector<TableDifference> differences_;  // By table, for a delta.
};

}  // namespace

absl::StatusOr<Json> WriteExportedWeights(const SavedModel& model, const WeightTypes& types,
                                          TensorStore* base, const std::filesystem::path& folder,
                                          Manifest& manifest, Reporter& reporter) {
  WeightConverter converter(model, types, reporter);
  if (base == nullptr) {
    converter.AddWholeTables();
  } else {
    SHOAL_RETURN_IF_ERROR(converter.AddChangedRows(*base));
  }
  converter.AddDenseLayers();
  SHOAL_RETURN_IF_ERROR(converter.Write(folder, manifest));
  return converter.Report();
}

}  // namespace shoal

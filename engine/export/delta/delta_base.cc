#include "engine/export/delta/delta_base.h"

#include <algorithm>

#include "engine/config/names.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

absl::Status UnlikeBase(const std::string& what, const auto& here, const auto& there) {
  if (here == there) return absl::OkStatus();
  return BadInput(what, " is ", here, " here but ", there, " in the base");
}

absl::Status CheckTablesOfBase(const Config& config, const Config& base) {
  const auto find = [](const Config& in, const TableSpec& table) {
    return std::ranges::find(in.tables, table.name, &TableSpec::name);
  };
  const auto mapping = [](const Config& in, const TableSpec& table) {
    return std::ranges::find(in.data.spec.features, table.name, &IdColumn::table)->mapping;
  };
  for (const TableSpec& table : config.tables) {
    const auto old = find(base, table);
    if (old == base.tables.end()) return BadInput("the base has no table '", table.name, "'");
    const std::string key = Cat("tables.", table.name, ".");
    const IdMapping ids = mapping(config, table);
    SHOAL_RETURN_IF_ERROR(UnlikeBase(key + "dim", table.dim, old->dim));
    SHOAL_RETURN_IF_ERROR(UnlikeBase(key + "ids", std::string(NameOf(ids, kMappingNames)),
                                     std::string(NameOf(mapping(base, table), kMappingNames))));
    if (ids == IdMapping::kKey || ids == IdMapping::kIndex) continue;
    SHOAL_RETURN_IF_ERROR(UnlikeBase(key + "rows", table.rows, old->rows));
  }
  for (const TableSpec& table : base.tables) {
    if (find(config, table) != config.tables.end()) continue;
    return BadInput("the base has a table '", table.name, "', which the model lacks");
  }
  return absl::OkStatus();
}

absl::Status CheckFitsBase(const Config& config, const Manifest& manifest, const SavedModel& base) {
  const Manifest& old = base.store->manifest();
  SHOAL_RETURN_IF_ERROR(UnlikeBase("--tables", manifest.table_type, old.table_type));
  SHOAL_RETURN_IF_ERROR(UnlikeBase("--dense", manifest.dense_type, old.dense_type));
  return CheckTablesOfBase(config, base.config);
}

}  // namespace

absl::StatusOr<SavedModel> OpenDeltaBase(const std::string& since,
                                         const std::filesystem::path& out) {
  if (since.empty()) return BadInput("--since is empty; give it an export or a delta");
  absl::StatusOr<SavedModel> base = OpenSavedModel(since);
  SHOAL_RETURN_IF_ERROR(WithContext(base.status(), "--since"));
  if (base->store->manifest().kind != Manifest::Kind::kExport) {
    return BadInput("--since ", since, " is a run or a checkpoint, and a delta needs an export as ",
                    "its base; shoal export makes one from it");
  }
  if (std::error_code ignored; std::filesystem::equivalent(out, base->store->folder(), ignored)) {
    return BadInput("--out ", out.string(), " is the base itself; name a new folder beside it");
  }
  SHOAL_RETURN_IF_ERROR(WithContext(base->store->CheckHeaders(), "--since"));
  return base;
}

absl::StatusOr<Manifest::Base> DescribeBase(const SavedModel& base, const SavedModel& model,
                                            const Config& config, const Manifest& manifest,
                                            const std::filesystem::path& target) {
  const std::string since = Cat("--since ", base.store->folder().string());
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(base.store->folder(), error);
  if (error) return BadInput(since, ": ", error.message());
  if (folder.parent_path() != target.parent_path()) {
    return BadInput(since, ": a delta must lie beside its base; name a new folder in ",
                    folder.parent_path().string(), " as --out");
  }
  if (const absl::Status fits = CheckFitsBase(config, manifest, base); !fits.ok()) {
    return BadInput(since, ": ", fits.message(), "; for a full export, leave out --since");
  }
  Manifest::Base described = {folder.filename(), base.store->manifest().checksum};
  for (const TableSpec& table : config.tables) {
    if (!table.keyed) continue;
    described.key_counts[table.name] = model.store->Find(TableTensorName(table))->rows;
  }
  return described;
}

}  // namespace shoal

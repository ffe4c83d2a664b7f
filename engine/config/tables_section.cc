#include <algorithm>
#include <cmath>
#include <memory>
#include <set>
#include <tuple>

#include "engine/config/fields.h"
#include "engine/config/limits.h"
#include "engine/config/sections.h"
#include "sharding/tables/table_rules.h"

namespace shoal::schema {
namespace {

struct FeatureEntry : FeatureSpec, IdColumn {};

// An entry of `tables`, which Config spreads over several lists.
struct TableEntry : TableSpec {
  ShardingPin sharding;
  PretrainedRows pretrained;
  IdMapping ids = IdMapping::kHash;
  Pooling pooling = Pooling::kSum;
  std::vector<FeatureEntry> features;
};

constexpr const char* kAdmissionKeys[] = {"min_count", "ttl_steps"};

bool AdmitsKeys(const TableSpec& table) { return table.keyed && table.trainable; }

Field FeatureList(TableEntry& table, const DataSpec& spec) {
  const Field list = Repeated(table.features, [&table, &spec](FeatureEntry& feature) {
    return Section({
        {"column", Text(feature.column), "a column of ids", kRequired | kShortForm},
        Key{"pooling", OneOf(feature.pooling, kPoolingNames), "how a bag's rows are combined"}
            .DefaultBy([&] { feature.pooling = table.pooling; }),
        {"max_length", Count(feature.max_length, 1, kMaxSequenceLength),
         "how many of a bag's last ids are kept"},
        {"weights", Text(feature.weights_column),
         "a column with a number for each id, or inline for id:weight", 0, OnlyForFiles(spec)},
        {"separator", Text(feature.separator), "the text between the ids of this column's bags", 0,
         OnlyForFiles(spec)},
        Key{"missing", Value(feature.missing, ReadTokens), "ids to drop from this column's bags", 0,
            OnlyForFiles(spec)}
            .UnprintedIf(feature.missing.empty()),
        Key{"optional", Boolean(feature.optional), "whether a file may lack the column",
            kFreeOnResume, OnlyForFiles(spec)}
            .UnprintedIf(!feature.optional),
    });
  });
  return Checked(list, [&table](const YamlValue& value) {
    if (table.features.empty()) value.Fail("expected at least one column");
  });
}

// A table's optimizer is printed only where it shows a difference from optimizer.sparse.
Field OwnOptimizer(TableEntry& table, Optimizer& common) {
  Field field = SparseOptimizerSection(table.optimizer);
  field.write = [write = field.write, &common](KeyFlags left_out) {
    const YamlOutput own = write(left_out);
    return own == SparseOptimizerSection(common).write(left_out) ? YamlOutput() : own;
  };
  return field;
}

Field PretrainedSection(PretrainedRows& rows) {
  return Section({
      {"file", Value(rows.file, ReadPath), "a Parquet, safetensors or .npy file of pretrained rows",
       kRequired | kShortForm},
      {"tensor", Text(rows.tensor), "the tensor of a safetensors file that has the rows"},
  });
}

Keys TableKeys(TableEntry& table, Config& config) {
  constexpr KeyFlags kOfThePlan = kFreeOnResume | kFreeWhenScoring;
  const auto scale_with_rows = [&table] {
    table.init_range = static_cast<float>(1 / std::sqrt(static_cast<double>(table.rows)));
  };
  const auto read_own_name = [&table] {
    table.features = {{{.pooling = table.pooling}, {.column = table.name}}};
  };
  // A printed `auto` would hide `--set table_defaults.KEY` from a run's saved config.
  return {
      {"rows", Count(table.rows, 1, kMaxRows), "the rows in the table", kRequired},
      {"dim", Count(table.dim, 1, kMaxDim), "the values in a row", kRequired},
      Key{"init_range", Number(table.init_range), "the bound on initial values", kWarnsOnResume}
          .DefaultBy(scale_with_rows),
      {"init_from", PretrainedSection(table.pretrained), "the rows that the table starts from",
       kFreeOnResume | kNotInManifest},
      {"dtype", OneOf(table.dtype, kStorageNames), "how rows are stored"},
      {"column_blocks", Count(table.column_blocks, 1, kMaxDim),
       "the blocks of a row that have their own norms and scales"},
      {"trainable", Boolean(table.trainable), "whether the table's rows are updated"},
      Key{"sharding", OneOf(table.sharding, kShardingNames), "how the table is spread over ranks",
          kOfThePlan}
          .UnprintedIf(!table.sharding),
      Key{"placement", OneOf(table.placement, kPlacementNames), "the memory that holds the table",
          kOfThePlan}
          .UnprintedIf(table.placement == Placement::kAuto),
      {"cache_fraction", Number(table.cache_fraction, {.max = 1, .excludes_min = true}),
       "the share of a cached table's rows on the device", kOfThePlan},
      Key{"optimizer", OwnOptimizer(table, config.sparse_optimizer), "how this table trains"}
          .DefaultBy([&] { table.optimizer = config.sparse_optimizer; })
          .UnprintedIf(!table.trainable),
      Key{"ids", OneOf(table.ids, kMappingNames), "how an id finds its row"}.UnprintedIf(
          config.data.spec.format == DataFormat::kSynthetic && !table.keyed),
      Key{"min_count", Count(table.min_count, 1, kMaxMinCount),
          "the occurrences before an id gets a row", kWarnsOnResume}
          .UnprintedIf(!AdmitsKeys(table)),
      {"ttl_steps", Count(table.ttl_steps, 1, kMaxTtlSteps),
       "the steps without use before an id loses its row", kWarnsOnResume},
      Key{"pooling", OneOf(table.pooling, kPoolingNames), "how a bag's rows are combined"}
          .UnprintedIf(true),
      Key{"features", FeatureList(table, config.data.spec), "the columns that read the table"}
          .DefaultBy(read_own_name),
  };
}

// The list that gives a table its features, which is absent if the table reads its own name.
YamlValue FeaturesOf(const YamlValue& table) {
  return (table["features"].present() ? table : table.Root()["table_defaults"])["features"];
}

void AddFeatures(const YamlValue& keys, const TableEntry& table, Config& config) {
  DataSpec& spec = config.data.spec;
  const std::vector<YamlValue> written = FeaturesOf(keys).Items();
  std::set<std::tuple<std::string, std::string, Pooling>> seen;
  for (size_t i = 0; i < table.features.size(); ++i) {
    const FeatureEntry& feature = table.features[i];
    const YamlValue& place = written.empty() ? keys : written[i];
    if (const std::string& label = spec.labels[0].column;
        !label.empty() && (feature.column == label || feature.weights_column == label)) {
      place.Fail(LabelIsFeature(label));
    }
    if (feature.pooling == Pooling::kNone && !feature.max_length) {
      place.Fail("a sequence needs a max_length, as in `features: [{column: ", feature.column,
                 ", pooling: none, max_length: 100}]`");
    }
    if (feature.pooling == Pooling::kNone && !feature.weights_column.empty()) {
      place["weights"].NeverRead("with `pooling: none`");
    }
    if (feature.has_inline_weights() &&
        (feature.separator.empty() ? spec.list_separator : feature.separator) == ":") {
      place.Fail("with `weights: inline`, a colon cannot also part the ids");
    }
    if (!seen.emplace(feature.column, feature.weights_column, feature.pooling).second) {
      place.Fail("column ", feature.column, " is listed twice");
    }
    config.features.emplace_back(feature).table = static_cast<int>(config.tables.size());
    IdColumn& column = spec.features.emplace_back(feature);
    column.table = table.name;
    column.rows = table.rows;
    column.mapping = table.ids;
  }
  // Default features multiply with tables, so a short file can ask for very many.
  if (std::ssize(config.features) > kMaxFeatures) {
    keys.Fail("the model has more than ", kMaxFeatures, " features");
  }
}

void AddTable(const YamlValue& keys, TableEntry& table, Config& config) {
  if (!table.trainable) {
    keys["optimizer"].NeverRead("with trainable: false");
    table.optimizer = {};
  }
  table.keyed = table.ids == IdMapping::kKey;
  if (config.data.spec.format == DataFormat::kSynthetic && !table.keyed &&
      table.ids != IdMapping::kHash) {
    (keys["ids"].present() ? keys : keys.Root()["table_defaults"])["ids"].NeverRead(
        "with synthetic data, unless it is hash or key");
  }
  if (!AdmitsKeys(table)) {  // Such a table passes over these keys of table_defaults.
    for (const char* key : kAdmissionKeys) {
      keys[key].NeverRead(table.keyed ? "with trainable: false" : "without `ids: key`");
    }
    table.min_count = 1;
    table.ttl_steps.reset();
  }
  keys.Check(CheckTable(table));
  const absl::Status allowed = CheckSharding(table, table.sharding.value_or(Sharding::kTable));
  if (!allowed.ok()) {
    keys["sharding"].Fail("cannot be ", NameOf(table.sharding, kShardingNames), ": ",
                          allowed.message());
  }
  AddFeatures(keys, table, config);
  config.tables.push_back(table);
  config.pins.push_back(table.sharding);
  config.pretrained.push_back(table.pretrained);
}

// The inverse of AddTable, for all tables.
std::vector<TableEntry> EntriesOf(const Config& config) {
  std::vector<TableEntry> tables;
  tables.reserve(config.own_tables());
  for (size_t i = 0; i < config.own_tables(); ++i) {
    tables.push_back({config.tables[i], config.pins[i]});
    if (i < config.pretrained.size()) tables.back().pretrained = config.pretrained[i];
  }
  for (size_t i = 0; i < config.own_features(); ++i) {
    TableEntry& table = tables[config.features[i].table];
    table.features.push_back({config.features[i], config.data.spec.features[i]});
    table.ids = table.features.back().mapping;
  }
  return tables;
}

bool TakesDefault(const YamlValue& table, const std::string& key) {
  if (table[key].present()) return false;
  if (key != "pooling" || !FeaturesOf(table).present()) return true;
  return std::ranges::any_of(FeaturesOf(table).Items(), [](const YamlValue& feature) {
    return !feature["pooling"].present();
  });
}

// A file may keep a default that no table takes, but whoever passes --set expects a change.
void RefuseHiddenOverrides(const YamlValue& root, Config& config) {
  const YamlValue defaults = root["table_defaults"];
  const std::vector<YamlValue> tables = root["tables"].Entries();
  const auto hidden = [&](const std::string& key) {
    return std::ranges::none_of(tables,
                                [&](const YamlValue& table) { return TakesDefault(table, key); });
  };
  const auto refuse = [](const YamlValue& value, const std::string& key) {
    value.NeverOverridden(Cat("changes nothing, since no table takes its ", key,
                              " from here; set it in tables.NAME"));
  };
  TableEntry any_table;
  for (const Key& key : TableKeys(any_table, config)) {
    if (hidden(key.name)) refuse(defaults[key.name], key.name);
  }
  if (defaults["optimizer"].present() || hidden("optimizer")) {
    refuse(root["optimizer"]["sparse"], "optimizer");
  }
}

void CheckSyntheticBags(const YamlValue& root, const DataSpec& spec) {
  std::vector<std::string> columns;
  columns.reserve(spec.features.size());
  for (const IdColumn& feature : spec.features) columns.push_back(feature.column);
  for (const YamlValue& bag : root["data"]["synthetic"]["bags"].Entries()) {
    if (std::ranges::find(columns, bag.key()) == columns.end()) {
      return bag.Fail("no table reads this column; ", SuggestName(bag.key(), columns));
    }
  }
}

void CheckTables(const YamlValue& root, Config& config) {
  if (config.tables.empty()) root["tables"].Fail("at least one table is required");
  if (std::ranges::none_of(config.tables, &TableSpec::trainable)) {
    root["table_defaults"]["optimizer"].NeverRead("when no table is trainable");
  }
  if (std::ranges::none_of(config.tables, AdmitsKeys)) {
    for (const char* key : kAdmissionKeys) {
      root["table_defaults"][key].NeverRead("when no trainable table has `ids: key`");
    }
  }
  if (std::ranges::none_of(config.tables, &TableSpec::keyed)) {
    root["data"]["synthetic"]["new_ids"].NeverRead("when no table has `ids: key`");
  }
  RefuseHiddenOverrides(root, config);
  CheckSyntheticBags(root, config.data.spec);
}

}  // namespace

// Each table reads the defaults for itself. This only checks them, also those that no table takes.
Field TableDefaultsSection(Config& config) {
  const auto unused = std::make_shared<TableEntry>();
  Keys keys = TableKeys(*unused, config);
  for (Key& key : keys) key.flags &= ~kRequired;
  Field section = Section(keys);
  section.write = [unused](KeyFlags /*left_out*/) { return YamlOutput(); };
  return section;
}

Field TablesSection(Config& config) {
  const auto entries = std::make_shared<std::vector<TableEntry>>(EntriesOf(config));
  const Field tables = Repeated(*entries, [entries, &config](TableEntry& table) {
    return Checked(Section(TableKeys(table, config), "table_defaults"),
                   [&](const YamlValue& keys) { AddTable(keys, table, config); });
  });
  return Checked(tables, [&config](const YamlValue& value) { CheckTables(value.Root(), config); });
}

}  // namespace shoal::schema

#include "engine/serving/recommend/catalog.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/cluster/packed_bytes.h"
#include "engine/dense/matching/candidate_keys.h"
#include "engine/serving/probability.h"
#include "engine/serving/score_data.h"
#include "engine/train/input.h"
#include "io/characters.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/runtime/random.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// Ids that share a row are the same to the model, but not to its user.
bool MayShareRows(const DataSpec& spec, const std::string& column) {
  return std::ranges::any_of(spec.features, [&](const IdColumn& feature) {
    return feature.column == column &&
           (feature.mapping == IdMapping::kHash || feature.mapping == IdMapping::kModulo);
  });
}

}  // namespace

struct Catalog::Row {
  int64_t number = 0;  // In the files, from 1.
  std::string cells;   // Packed.
  std::string payload;
};

absl::Status Catalog::Read(Scorer& scorer) {
  SHOAL_RETURN_IF_ERROR(matching_.is_next_item ? ReadItems(scorer) : ReadBlocks(scorer));
  seen_ = {};
  if (size() > 0) return absl::OkStatus();
  return World::OnAllRanks(
      counts_.without_row == 0
          ? BadInput("--candidates: there are no rows")
          : BadInput("--candidates: the model knows none of these ",
                     Counted(counts_.without_row, "item"),
                     "; they are spelt otherwise than in training, or are all new"));
}

std::vector<Catalog::Row> Catalog::ShareNewRows(
    const SliceNotes& notes, std::span<const uint64_t> inputs,
    absl::FunctionRef<void(int64_t, std::string&)> put_payload) {
  const DataSpec& spec = matching_.candidates.data.spec;
  std::vector<bool> tells_apart;
  for (const std::string& column : spec.kept) tells_apart.push_back(MayShareRows(spec, column));
  std::string packed;
  auto bad = notes.bad_rows.begin();
  for (int64_t row = 0; row < std::ssize(inputs); ++row) {
    const bool skipped = bad != notes.bad_rows.end() && bad->sample == row;
    PutBytes(skipped, packed);
    if (skipped) {
      ++bad;
      continue;
    }
    uint64_t identity = inputs[row];
    std::string cells;
    for (size_t i = 0; i < spec.kept.size(); ++i) {
      const std::string& cell = notes.kept[row * spec.kept.size() + i];
      if (tells_apart[i]) identity = RandomBits(identity, HashName(TrimSpaces(cell)));
      PutText(cell, cells);
    }
    std::string payload;
    put_payload(row, payload);
    PutBytes(identity, packed);
    PutText(cells, packed);
    PutText(payload, packed);
  }

  const std::string all = JoinOverRanks(cluster_.world, std::move(packed));
  std::vector<Row> rows;
  for (std::string_view rest = all; !rest.empty();) {
    ++counts_.rows;
    if (TakeBytes<bool>(rest)) continue;
    const bool is_new = seen_.insert(TakeBytes<uint64_t>(rest)).second;
    Row row = {counts_.rows, std::string(TakeText(rest)), std::string(TakeText(rest))};
    if (is_new) rows.push_back(std::move(row));
    counts_.repeats += is_new ? 0 : 1;
  }
  return rows;
}

absl::Status Catalog::ReadBlocks(Scorer& scorer) {
  const Config& config = matching_.candidates;
  const int64_t dim = matching_.dim;
  const auto add_all = [&](const std::vector<Row>& rows) {
    std::vector<float> vector(width());
    for (const Row& row : rows) {
      std::string_view payload = row.payload;
      TakeArray(payload, std::span(vector).first(dim));
      SHOAL_RETURN_IF_ERROR(Add(row, vector));
    }
    return absl::OkStatus();
  };
  const auto on_slice = [&](const StepResult& step, const SliceNotes& notes) {
    const auto put_vector = [&](int64_t row, std::string& bytes) {
      PutArray(step.outputs.subspan((2 * row + 1) * dim, dim), bytes);
    };
    const std::vector<uint64_t> keys = InputKeys(config, matching_.match.candidate).Of(step.batch);
    const std::vector<Row> rows =
        ShareNewRows(notes, std::span(keys).first(step.batch.real_samples), put_vector);
    return cluster_.world.Agree(add_all(rows));
  };
  SHOAL_ASSIGN_OR_RETURN(counts_.skipped, ScoreAll(config, cluster_, scorer, on_slice));
  return absl::OkStatus();
}

absl::Status Catalog::ReadItems(Scorer& scorer) {
  const Config& config = matching_.candidates;
  const World& world = cluster_.world;
  SHOAL_ASSIGN_OR_RETURN(const auto items,
                         scorer.OpenItems(config.features[matching_.match.candidate].table));
  ItemLoader loader(cluster_, *items, matching_.dim);
  SHOAL_RETURN_IF_ERROR(world.Agree(loader.Open()));
  SHOAL_ASSIGN_OR_RETURN(InputPass input, InputPass::ForEvaluation(config, cluster_, {}));
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<const Batch> batch, input.Next());
    if (batch == nullptr) break;
    const int32_t* lengths = batch->lengths.data();
    std::vector<uint64_t> own(batch->real_samples);
    const int64_t* next = batch->ids.data();
    for (size_t row = 0; row < own.size(); next += lengths[row++]) {
      own[row] = lengths[row] == 1 ? *next : RandomBits(0, lengths[row]);
    }
    const std::vector<Row> shared =
        ShareNewRows(input.notes(), own, [&](int64_t row, std::string& bytes) {
          PutBytes(lengths[row], bytes);
          PutBytes(own[row], bytes);
        });
    std::vector<Row> rows;
    std::vector<uint64_t> ids;
    for (const Row& row : shared) {
      std::string_view payload = row.payload;
      const auto length = TakeBytes<int32_t>(payload);
      if (length == 0) {  // A missing id has no row.
        ++counts_.without_row;
        continue;
      }
      if (length > 1) {
        return World::OnAllRanks(
            Refuse(row, Cat("the column ", Excerpt(config.data.spec.kept.front()), " has ",
                            Counted(length, "item"), ", but a candidate is one")));
      }
      rows.push_back(row);
      ids.push_back(TakeBytes<uint64_t>(payload));
    }
    SHOAL_ASSIGN_OR_RETURN(const ItemLoader::Fetched fetched, loader.Fetch(ids));
    absl::Status added;
    for (size_t i = 0; i < rows.size() && added.ok(); ++i) {
      counts_.without_row += fetched.found[i] ? 0 : 1;
      if (!fetched.found[i]) continue;
      ids_.push_back(static_cast<int64_t>(ids[i]));
      added = Add(rows[i], std::span(fetched.vectors).subspan(i * width(), width()));
    }
    SHOAL_RETURN_IF_ERROR(world.Agree(added));
  }
  counts_.skipped = input.skipped();
  return absl::OkStatus();
}

absl::Status Catalog::Add(const Row& row, std::span<const float> vector) {
  double square = 0;
  for (const double value : vector) square += value * value;
  if (!std::isfinite(square))
    return Refuse(row, Cat("the vector is not finite; ", kNotFiniteCause));
  inverse_norms_.push_back(square == 0 ? 0 : static_cast<float>(1 / std::sqrt(square)));
  SHOAL_RETURN_IF_ERROR(vectors_.Append(std::as_bytes(vector)));
  if (cluster_.world.rank() != 0) return absl::OkStatus();
  cell_offsets_.push_back(cells_.size() + std::ssize(row.cells));
  return cells_.Append(std::as_bytes(std::span(row.cells)));
}

absl::Status Catalog::Refuse(const Row& row, const std::string& cause) const {
  const std::vector<std::string>& files = matching_.candidates.data.eval;
  return BadInput("--candidates: row ", row.number, " of ",
                  files.size() == 1 ? files.front() : "the files", ": ", cause);
}

absl::Status Catalog::ReadVectors(int64_t first, std::span<float> rows) const {
  return vectors_.Read(first * width() * int64_t{sizeof(float)}, std::as_writable_bytes(rows));
}

absl::Status Catalog::AppendCells(int64_t place, std::vector<std::string>& cells) const {
  std::string packed(cell_offsets_[place + 1] - cell_offsets_[place], '\0');
  SHOAL_RETURN_IF_ERROR(
      cells_.Read(cell_offsets_[place], std::as_writable_bytes(std::span(packed))));
  for (std::string_view rest = packed; !rest.empty();) cells.emplace_back(TakeText(rest));
  return absl::OkStatus();
}

}  // namespace shoal

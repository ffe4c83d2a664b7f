#include "sharding/sets/negatives.h"

#include <algorithm>

#include "kernels/dense/tensor_ops.h"
#include "kernels/keyed/draw_negatives.h"
#include "kernels/profile/work.h"

namespace shoal {

Negatives::Negatives(const ShardedTablesSpec& spec, const Routes& routes,
                     const std::vector<std::unique_ptr<TableSet>>& sets, Links& links,
                     Device& device)
    : spec_(spec),
      routes_(routes),
      sets_(sets),
      world_(links.world()),
      device_(device),
      storage_(device),
      offers_(links.NewTransfer("the draw of negatives")),
      sums_(links.NewTransfer("the sum of the negatives")) {}

absl::Status Negatives::Build() {
  for (const NegativeRows& rows : spec_.negatives) {
    Task& task = tasks_.emplace_back();
    task.rows = &rows;
    task.count = static_cast<int32_t>(rows.vectors.values.rows);
    if (!alone()) {
      task.sum = storage_.NewMatrix(DType::kFp32, task.count, rows.vectors.values.cols);
    }
  }
  for (int set = 0; set < std::ssize(routes_.sets); ++set) {
    auto feature = static_cast<int32_t>(routes_.sets[set].served[world_.rank()].size());
    for (const Drawn& drawn : routes_.sets[set].drawn[world_.rank()]) {
      Task& task = tasks_[drawn.task];
      task.set = set;
      task.feature = feature++;
      task.shard = drawn.shard;
    }
  }
  for (Task& task : tasks_) {
    if (spec_.tables[task.rows->table].keyed) AllocateOffers(task);
  }
  return WithContext(storage_.status(), "making room for the negatives");
}

void Negatives::AllocateOffers(Task& task) {
  const std::vector<Shard>& shards = spec_.plan.tables[task.rows->table].shards;
  const int64_t count = task.count;
  const int64_t bytes = count * SizeOf(DType::kUint64);
  task.own_offers = storage_.New<uint64_t>(task.set >= 0 ? world_.size() * count : 0);
  task.all_offers = alone() ? task.own_offers : storage_.New<uint64_t>(std::ssize(shards) * count);
  task.sent_bytes.assign(world_.size(), task.set >= 0 ? bytes : 0);
  task.received_bytes.resize(world_.size());
  for (const Shard& shard : shards) task.received_bytes[shard.rank] = bytes;
  task.won = storage_.New<int32_t>(count);
  task.won_before = storage_.New<int32_t>(count + 1);
}

absl::Status Negatives::Reserve(std::vector<DrawnIds>& drawn) const {
  drawn.resize(tasks_.size());
  for (size_t i = 0; i < tasks_.size(); ++i) {
    SHOAL_RETURN_IF_ERROR(drawn[i].ids.Reserve(device_, tasks_[i].count));
    SHOAL_RETURN_IF_ERROR(drawn[i].biases.Reserve(device_, tasks_[i].count));
  }
  return absl::OkStatus();
}

NegativeDraw Negatives::DrawOf(const Task& task, const DrawnIds& drawn,
                               const StepValues* step) const {
  return {.seed = RandomBits(spec_.seed, HashName(Cat("negatives.", task.rows->name))),
          .step = &step->step,
          .count = task.count,
          .ids = drawn.ids.data(),
          .biases = drawn.biases.data()};
}

// Every shard sends its offers to every rank.
void Negatives::ExchangeOffers(Stream& stream, std::span<const DrawnIds> drawn,
                               const StepValues* step) const {
  std::vector<AllToAll> exchanges;
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const Task& task = tasks_[i];
    if (task.all_offers == nullptr) continue;
    exchanges.push_back(
        {{task.own_offers, task.sent_bytes}, {task.all_offers, task.received_bytes}});
    if (task.set < 0) continue;
    const OfferKeys offer = {DrawOf(task, drawn[i], step),
                             sets_[task.set]->tables().IndexOf(task.feature), task.own_offers};
    stream.ZeroBytes(task.own_offers, task.count * SizeOf(DType::kUint64));
    stream.Launch(KeyOp<OfferKeys>{offer, offer.count()});
    const int64_t all = int64_t{world_.size()} * task.count;
    for (int64_t done = task.count; done < all; done *= 2) {
      stream.Copy(task.own_offers + done, task.own_offers, std::min(done, all - done));
    }
    Account(stream, [&] {
      return KernelWork{"OfferKeys", static_cast<double>(task.shard.rows) * sizeof(KeyRecord)};
    });
  }
  if (alone()) return;
  offers_->Start(stream, exchanges);
  offers_->Finish(stream);
}

void Negatives::Draw(Stream& stream, std::span<const SetBatch> batches,
                     std::span<const DrawnIds> drawn, const StepValues* step) const {
  ExchangeOffers(stream, drawn, step);
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const Task& task = tasks_[i];
    const int table = task.rows->table;
    const NegativeDraw draw = DrawOf(task, drawn[i], step);
    if (task.all_offers != nullptr) {
      const auto shards = static_cast<int32_t>(spec_.plan.tables[table].shards.size());
      stream.Launch(
          KeyOp<MergeOffers>{{task.count, shards, task.all_offers, task.won}, task.count});
      stream.Launch(CompleteCumsum{task.won, task.count, task.won_before});
    }
    stream.Launch(KeyOp<ChooseNegatives>{
        {draw, spec_.tables[table].rows, task.all_offers, task.won_before}, task.count});
    if (task.set >= 0) {
      stream.Launch(
          KeyOp<PlaceNegatives>{{draw, batches[task.set].ids.grouping.resolved, task.feature,
                                 sets_[task.set]->tables().IndexOf(task.feature)},
                                task.count});
    }
    Account(stream, [&] { return KernelWork{"DrawNegatives", 28.0 * task.count}; });
  }
}

void Negatives::StartLookup(Stream& stream, std::span<const SetBatch> batches,
                            std::span<const DrawnIds> drawn) const {
  std::vector<AllReduce> sums;
  for (size_t i = 0; i < tasks_.size(); ++i) {
    const Task& task = tasks_[i];
    stream.Copy(task.rows->ids, drawn[i].ids.data(), task.count);
    stream.Copy(task.rows->biases, drawn[i].biases.data(), task.count);
    Account(stream, [&] { return KernelWork{"Copy", 24.0 * task.count}; });
    if (alone()) continue;
    sums.push_back({task.sum.At<float>(0), task.sum.rows * task.sum.stride});
    stream.ZeroBytes(task.sum.data, sums.back().count * SizeOf(DType::kFp32));
    if (task.set < 0) continue;
    ConvertRows(stream, sets_[task.set]->TokensOf(batches[task.set], task.feature).values,
                task.sum.Columns(task.shard.first_col, task.shard.cols));
  }
  sums_->Start(stream, sums);
}

void Negatives::FinishLookup(Stream& stream) const {
  if (alone()) return;
  sums_->Finish(stream);
  for (const Task& task : tasks_) ConvertRows(stream, task.sum, task.rows->vectors.values);
}

void Negatives::StartGradients(Stream& stream) const {
  if (alone()) return;
  std::vector<AllReduce> sums;
  for (const Task& task : tasks_) {
    if (!spec_.tables[task.rows->table].trainable) continue;
    ConvertRows(stream, task.rows->vectors.gradient, task.sum);
    sums.push_back({task.sum.At<float>(0), task.sum.rows * task.sum.stride});
  }
  sums_->Start(stream, sums);
}

void Negatives::FinishGradients(Stream& stream, std::span<const SetBatch> batches) const {
  if (alone()) return;
  sums_->Finish(stream);
  for (const Task& task : tasks_) {
    if (task.set < 0 || !spec_.tables[task.rows->table].trainable) continue;
    ConvertRows(stream, task.sum.Columns(task.shard.first_col, task.shard.cols),
                sets_[task.set]->TokensOf(batches[task.set], task.feature).gradient);
  }
}

}  // namespace shoal

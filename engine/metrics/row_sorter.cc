#include "engine/metrics/row_sorter.h"

#include <algorithm>

namespace shoal {
namespace {

// Labels and weights break ties, so that sums are taken in an order that the rows alone decide.
constexpr auto kRanksBefore = [](const RankedRow& a, const RankedRow& b) {
  if (a.group != b.group) return a.group < b.group;
  if (a.part != b.part) return a.part < b.part;
  if (a.score != b.score) return a.score > b.score;
  return a.label != b.label ? a.label < b.label : a.weight < b.weight;
};

}  // namespace

absl::Status RowSorter::Add(std::span<const RankedRow> rows) {
  while (!rows.empty()) {
    rows_.reserve(most_in_memory_);  // Only the pages in use take memory.
    if (rows_.size() == most_in_memory_) SHOAL_RETURN_IF_ERROR(Spill());
    const auto fitting = rows.first(std::min(rows.size(), most_in_memory_ - rows_.size()));
    rows_.insert(rows_.end(), fitting.begin(), fitting.end());
    rows = rows.subspan(fitting.size());
  }
  return absl::OkStatus();
}

absl::Status RowSorter::Spill() {
  std::sort(rows_.begin(), rows_.end(), kRanksBefore);
  SHOAL_ASSIGN_OR_RETURN(const int64_t offset, file_.Append(std::as_bytes(std::span(rows_))));
  runs_.push_back({.offset = offset, .unread = rows_.size()});
  rows_.clear();
  return absl::OkStatus();
}

absl::Status RowSorter::Refill(Run& run) const {
  run.ready = run.buffer.first(std::min(run.unread, run.buffer.size()));
  SHOAL_RETURN_IF_ERROR(file_.Read(run.offset, std::as_writable_bytes(run.ready)));
  run.offset += static_cast<int64_t>(run.ready.size_bytes());
  run.unread -= run.ready.size();
  return absl::OkStatus();
}

absl::Status RowSorter::Finish(absl::FunctionRef<void(const RankedRow&)> visit) {
  if (runs_.empty()) {
    std::sort(rows_.begin(), rows_.end(), kRanksBefore);
    for (const RankedRow& row : rows_) visit(row);
    return absl::OkStatus();
  }
  SHOAL_RETURN_IF_ERROR(Spill());
  const size_t share = std::max<size_t>(1, most_in_memory_ / runs_.size());
  rows_.resize(share * runs_.size());
  std::vector<Run*> heap;
  for (Run& run : runs_) {
    run.buffer = std::span(rows_).subspan(heap.size() * share, share);
    SHOAL_RETURN_IF_ERROR(Refill(run));
    heap.push_back(&run);
  }
  const auto is_later = [](const Run* a, const Run* b) {
    return kRanksBefore(b->ready.front(), a->ready.front());
  };
  std::make_heap(heap.begin(), heap.end(), is_later);
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), is_later);
    Run& run = *heap.back();
    visit(run.ready.front());
    run.ready = run.ready.subspan(1);
    if (run.ready.empty()) SHOAL_RETURN_IF_ERROR(Refill(run));
    run.ready.empty() ? heap.pop_back() : std::push_heap(heap.begin(), heap.end(), is_later);
  }
  return absl::OkStatus();
}

}  // namespace shoal

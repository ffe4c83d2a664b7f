#include "engine/metrics/items/waiting_queries.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/cluster/in_step.h"
#include "engine/cluster/packed_bytes.h"
#include "engine/cluster/stop_signal.h"
#include "kernels/retrieval/item_ranks.h"

namespace shoal {
namespace {

constexpr int64_t kQueriesInRound = 4096;
constexpr int64_t kQueryBytesInRound = 16 << 20;

// The queries of all ranks in one round, with the items as places in this rank's share.
struct QueryRound {
  QueryRound(std::string_view packed, int64_t dim, const ItemShare& items) {
    const int64_t width = PaddedWidth(dim);
    while (!packed.empty()) {
      notes.push_back(TakeBytes<QueryNote>(packed));
      true_ids.push_back(notes.back().item);
      vectors.resize(vectors.size() + width);
      TakeArray(packed, std::span(vectors).last(width).first(dim));
      for (std::string_view ids = TakeText(packed); !ids.empty();) {
        const int64_t place = items.Find(TakeBytes<uint64_t>(ids));
        if (place != ItemShare::kNoPlace) left_out.push_back(place);
      }
      left_out_offsets.push_back(static_cast<int32_t>(left_out.size()));
    }
  }

  std::vector<QueryNote> notes;
  std::vector<uint64_t> true_ids;
  std::vector<float> vectors;
  std::vector<int32_t> left_out_offsets = {0};
  std::vector<int64_t> left_out;
};

// Counts the items of this rank that are ahead of each query's true one.
class AheadCounter {
 public:
  AheadCounter(Device& device, ItemLoader& loader, const ItemShare& items)
      : device_(device), loader_(loader), items_(items) {}

  // Adds to `ahead`. The true vectors are the items' own, so an equal item ties with them.
  absl::Status Count(const QueryRound& round, const ItemLoader::Fetched& truth,
                     std::vector<int64_t>& ahead, const OnProgress& on_progress) {
    std::vector<int64_t> true_places;
    for (size_t i = 0; i < ahead.size(); ++i) {
      const int64_t place = items_.Find(round.true_ids[i]);
      const bool is_elsewhere = truth.found[i] && place == ItemShare::kNoPlace;
      true_places.push_back(is_elsewhere ? items_.size() : place);
    }
    SHOAL_RETURN_IF_ERROR(Upload(round.vectors, queries_));
    SHOAL_RETURN_IF_ERROR(Upload(truth.vectors, true_vectors_));
    SHOAL_RETURN_IF_ERROR(Upload(true_places, true_places_));
    SHOAL_RETURN_IF_ERROR(Upload(round.left_out_offsets, left_out_offsets_));
    SHOAL_RETURN_IF_ERROR(Upload(round.left_out, left_out_));
    SHOAL_RETURN_IF_ERROR(Upload(ahead, ahead_));

    Stream& stream = loader_.stream();
    const int64_t count = std::ssize(ahead);
    for (int64_t first = 0; first < items_.size(); first += loader_.chunk_rows()) {
      SHOAL_ASSIGN_OR_RETURN(const Matrix chunk, loader_.LoadChunk(first));
      stream.Launch(
          CountItemsAhead{.queries = {FloatMatrix(queries_.data(), count, chunk.cols)},
                          .true_vectors = FloatMatrix(true_vectors_.data(), count, chunk.cols),
                          .true_items = true_places_.data(),
                          .items = {chunk},
                          .first_item = first,
                          .left_out_offsets = left_out_offsets_.data(),
                          .left_out = left_out_.data(),
                          .ahead = ahead_.data()});
      SHOAL_RETURN_IF_ERROR(stream.Synchronize());
      on_progress();
    }
    stream.Copy(ahead.data(), ahead_.data(), count);
    return stream.Synchronize();
  }

 private:
  template <typename T>
  absl::Status Upload(const std::vector<T>& values, Buffer<T>& buffer) {
    return UploadScratch(device_, loader_.stream(), values, buffer);
  }

  Device& device_;
  ItemLoader& loader_;
  const ItemShare& items_;
  Buffer<float> queries_;
  Buffer<float> true_vectors_;
  Buffer<int64_t> true_places_;
  Buffer<int32_t> left_out_offsets_;
  Buffer<int64_t> left_out_;
  Buffer<int64_t> ahead_;
};

}  // namespace

WaitingQueries::WaitingQueries(int64_t dim, int ranks)
    : dim_(dim),
      most_{.bytes = kQueryBytesInRound / ranks, .queries = CeilDiv(kQueriesInRound, ranks)} {}

absl::Status WaitingQueries::Add(const QueryNote& note, std::span<const float> vector,
                                 std::span<const int64_t> left_out) {
  if (blocks_.empty() || blocks_.back().bytes >= most_.bytes ||
      blocks_.back().queries == most_.queries) {
    blocks_.push_back({.offset = spool_.size()});
  }
  packed_.clear();
  PutBytes(note, packed_);
  PutArray(vector, packed_);
  PutText({reinterpret_cast<const char*>(left_out.data()), left_out.size_bytes()}, packed_);
  blocks_.back().bytes += std::ssize(packed_);
  ++blocks_.back().queries;
  return spool_.Append(std::as_bytes(std::span(packed_)));
}

absl::StatusOr<bool> WaitingQueries::Rank(Cluster& cluster, double timeout_s, ItemShare& items,
                                          OnRanked on_ranked) const {
  const World& world = cluster.world;
  const Wait wait(world, "the items to be ranked");
  ItemLoader loader(cluster, items, dim_);
  SHOAL_RETURN_IF_ERROR(world.Agree(loader.Open()));
  AheadCounter counter(*cluster.device, loader, items);
  const size_t rounds = std::ranges::max(world.AllGatherOne(blocks_.size()));
  for (size_t number = 0; number < rounds; ++number) {
    if (std::ranges::max(world.AllGatherOne(StopSignal(cluster))) != 0) return false;
    const Block own = number < blocks_.size() ? blocks_[number] : Block();
    std::string packed(own.bytes, '\0');
    SHOAL_RETURN_IF_ERROR(
        world.Agree(spool_.Read(own.offset, std::as_writable_bytes(std::span(packed)))));
    const QueryRound round(JoinOverRanks(world, std::move(packed)), dim_, items);
    SHOAL_ASSIGN_OR_RETURN(const ItemLoader::Fetched truth, loader.Fetch(round.true_ids));

    std::vector<int64_t> ahead(round.notes.size());
    const auto count = [&](const OnProgress& on_progress) {
      const Wait counting(world, "the items to be ranked");
      return counter.Count(round, truth, ahead, on_progress);
    };
    SHOAL_RETURN_IF_ERROR(WorkInStep(world, timeout_s, count));
    const std::vector<int64_t> counts = world.AllGather<int64_t>(ahead);
    const std::vector<int64_t> queries = world.AllGatherOne(own.queries);
    const int64_t first = std::reduce(queries.begin(), queries.begin() + world.rank());
    for (int64_t query = first; query < first + own.queries; ++query) {
      int64_t sum = 0;
      for (size_t i = query; i < counts.size(); i += ahead.size()) sum += counts[i];
      on_ranked(round.notes[query], truth.found[query] ? sum : kMissedRank);
    }
  }
  return true;
}

}  // namespace shoal

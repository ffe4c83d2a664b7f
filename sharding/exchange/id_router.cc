#include "sharding/exchange/id_router.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/profile/work.h"

namespace shoal {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);

// Consecutive bags of one feature, in a BagBuffers or in a message.
struct BagSpan {
  int32_t* lengths = nullptr;
  std::byte* ids = nullptr;
  IdType type = IdType::kInt64;
  float* weights = nullptr;
};

// Hands out one span after another.
class BagCursor {
 public:
  explicit BagCursor(const BagBuffers& buffers) : bags_(buffers.out()) {}

  BagSpan At(int64_t bag, int64_t id) const {
    return {bags_.lengths + bag,
            static_cast<std::byte*>(bags_.ids) + id * BagFormat{bags_.type}.id_bytes(), bags_.type,
            bags_.weights != nullptr ? bags_.weights + id : nullptr};
  }
  BagSpan Take(int64_t bags, int64_t ids) {
    return At(std::exchange(bag_, bag_ + bags), std::exchange(id_, id_ + ids));
  }

 private:
  BagsOut bags_;
  int64_t bag_ = 0;
  int64_t id_ = 0;
};

// The bags of one feature of a slice.
BagSpan BagsInSlice(const BagBuffers& slice, int64_t bag, int64_t id, bool has_weights) {
  BagSpan span = BagCursor(slice).At(bag, id);
  if (!has_weights) span.weights = nullptr;
  return span;
}

int64_t SpanBytes(BagFormat format, int64_t bags, int64_t ids) {
  return bags * kWordBytes + ids * (format.id_bytes() + (format.weighted ? kWordBytes : 0));
}

// Returns the span that starts at `next` in a message, and moves `next` past it.
BagSpan TakeFromMessage(std::byte*& next, BagFormat format, int64_t bags, int64_t ids) {
  std::byte* start = std::exchange(next, next + SpanBytes(format, bags, ids));
  return {reinterpret_cast<int32_t*>(start), start + bags * kWordBytes, format.type,
          format.weighted ? reinterpret_cast<float*>(next) - ids : nullptr};
}

int64_t IdsOf(std::span<const Served> served, const auto& ids_by_source) {
  int64_t ids = 0;
  for (const Served& one : served) ids += ids_by_source[one.source];
  return ids;
}

void LaunchRuns(Stream& stream, const CopyRuns& copy) {
  if (copy.count == 0) return;
  stream.Launch(copy);
  Account(stream, [&] {
    KernelWork work = {"CopyRuns"};
    for (int32_t i = 0; i < copy.count; ++i) work.bytes += 2.0 * kWordBytes * copy.runs[i].words;
    return work;
  });
}

void AddRuns(const void* from, void* to, int64_t words, WordRun::Source source,
             std::vector<WordRun>& runs) {
  const int64_t from_step = source == WordRun::kWords ? 1 : source == WordRun::kOnes ? 0 : 2;
  for (int64_t done = 0; done < words; done += WordRun::kMostWords) {
    runs.push_back(
        {static_cast<const uint32_t*>(from) + done * from_step, static_cast<uint32_t*>(to) + done,
         static_cast<int32_t>(std::min<int64_t>(WordRun::kMostWords, words - done)), source});
  }
}

void AddCopy(const BagSpan& from, const BagSpan& to, int64_t bags, int64_t ids,
             std::vector<WordRun>& runs) {
  AddRuns(from.lengths, to.lengths, bags, WordRun::kWords, runs);
  AddRuns(from.ids, to.ids, ids * BagFormat{to.type}.id_bytes() / kWordBytes,
          from.type == to.type ? WordRun::kWords : WordRun::kLowHalves, runs);
  if (to.weights == nullptr) return;
  AddRuns(from.weights, to.weights, ids, from.weights != nullptr ? WordRun::kWords : WordRun::kOnes,
          runs);
}

// What a rank needs room for: the ids of its slice and of its buckets, the bytes of the messages
// that it sends and receives, and then the ids of each set.
enum Need { kSliceIds, kBucketIds, kSentBytes, kReceivedBytes, kSetIds };

}  // namespace

IdRouter::IdRouter(const ShardedTablesSpec& spec, const Routes& routes, const World& world,
                   Device& device)
    : spec_(spec),
      routes_(routes),
      world_(world),
      device_(device),
      features_(static_cast<int32_t>(spec.features.size())),
      slice_format_{.weighted = std::ranges::count(spec.weighted, true) > 0 ||
                                std::ranges::count(routes.counted, true) > 0},
      bytes_per_id_(features_ + routes.buckets),
      first_ids_(bytes_per_id_.size()),
      sent_bytes_(world.size()),
      received_bytes_(world.size()) {
  for (size_t i = 0; i < routes.cut_features.size(); ++i) {
    selected_format_.weighted |= HasWeights(routes.cut_features[i]);
    bucket_format_.weighted |= selected_format_.weighted || routes.rules[i].mean;
  }
  for (const SetRoute& set : routes.sets) {
    if (set.is_local()) continue;
    for (const std::vector<Served>& of_owner : set.served) {
      sent_spans_ += std::ssize(of_owner);
      for (const Served& served : of_owner) {
        bytes_per_id_[served.source] += SpanBytes(FormatOf(set), 0, 1);
      }
    }
  }
}

absl::Status IdRouter::Build(Stream& stream) {
  for (const SetRoute& set : routes_.sets) {
    const int64_t samples = set.is_local() ? SamplesOf(world_.rank()) : spec_.global_batch;
    SHOAL_RETURN_IF_ERROR(CheckBagCounts(std::ssize(set.served[world_.rank()]) * samples, 0));
  }
  SHOAL_RETURN_IF_ERROR(CheckBagCounts(routes_.buckets * SamplesOf(world_.rank()), 0));
  return rules_.Assign(device_, stream, routes_.rules);
}

// Every rank follows the room of all ranks. It grows to a quarter more than is needed, as that of
// LocalTables does.
bool IdRouter::MayGrow(const BatchCounts& counts, RoutedBatch& routed) const {
  const size_t needs = kSetIds + routes_.sets.size();
  routed.room.resize(world_.size() * needs, -1);
  bool grows = false;
  const auto need = [&](int rank, size_t kind, int64_t amount) {
    int64_t& room = routed.room[rank * needs + kind];
    if (amount <= room) return;
    room = amount + amount / 4;
    grows = true;
  };
  const int64_t padding = world_.size() * kMessageAlignment;
  std::vector<int64_t> all_ids(bytes_per_id_.size());
  for (int rank = 0; rank < world_.size(); ++rank) {
    const std::span<const int32_t> ids = counts.ids(rank);
    int64_t sent = padding + sent_spans_ * SamplesOf(rank) * kWordBytes;
    for (size_t source = 0; source < ids.size(); ++source) {
      all_ids[source] += ids[source];
      sent += ids[source] * bytes_per_id_[source];
    }
    need(rank, kSliceIds, std::reduce(ids.begin(), ids.begin() + features_, int64_t{0}));
    need(rank, kBucketIds, std::reduce(ids.begin() + features_, ids.end(), int64_t{0}));
    need(rank, kSentBytes, sent);
  }
  for (int rank = 0; rank < world_.size(); ++rank) {
    int64_t received = padding;
    for (size_t i = 0; i < routes_.sets.size(); ++i) {
      const SetRoute& set = routes_.sets[i];
      const std::vector<Served>& served = set.served[rank];
      const int64_t ids = set.is_local() ? IdsOf(served, counts.ids(rank)) : IdsOf(served, all_ids);
      need(rank, kSetIds + i, ids + set.DrawnIds(rank));
      if (set.is_local()) continue;
      received += SpanBytes(FormatOf(set), std::ssize(served) * spec_.global_batch, ids);
    }
    need(rank, kReceivedBytes, received);
  }
  return grows;
}

absl::Status IdRouter::MakeRoom(RoutedBatch& routed) {
  const int64_t* room = &routed.room[world_.rank() * (kSetIds + routes_.sets.size())];
  SHOAL_RETURN_IF_ERROR(slice_.MakeRoom(device_, slice_format_, room[kSliceIds]));
  if (room[kBucketIds] > bucket_room_) {
    bucketize_ = nullptr;
    bucket_room_ = -1;
    SHOAL_RETURN_IF_ERROR(selected_.MakeRoom(device_, selected_format_, room[kBucketIds]));
    SHOAL_RETURN_IF_ERROR(bucketized_.MakeRoom(device_, bucket_format_, room[kBucketIds]));
    if (device_.kind() == DeviceKind::kCuda) {
      const int64_t ids = std::min(room[kBucketIds], kMaxIdsPerBatch);
      SHOAL_RETURN_IF_ERROR(workspace_.Allocate(device_, BlockBucketize::WorkspaceBytes(ids)));
    }
    bucket_room_ = room[kBucketIds];
  }
  for (const auto& [buffer, kind] : {std::pair(&sent_, kSentBytes), {&received_, kReceivedBytes}}) {
    if (buffer->size() < room[kind]) SHOAL_RETURN_IF_ERROR(buffer->Allocate(device_, room[kind]));
  }
  routed.bags.resize(routes_.sets.size());
  for (size_t i = 0; i < routes_.sets.size(); ++i) {
    SHOAL_RETURN_IF_ERROR(
        routed.bags[i].MakeRoom(device_, FormatOf(routes_.sets[i]), room[kSetIds + i]));
  }
  return absl::OkStatus();
}

absl::Status IdRouter::SetCounts(const BatchCounts& counts, RoutedBatch& routed) {
  const int me = world_.rank();
  const std::span<const int32_t> ids = counts.ids(me);
  const auto buckets = ids.begin() + features_;
  std::exclusive_scan(ids.begin(), buckets, first_ids_.begin(), int64_t{0});
  std::exclusive_scan(buckets, ids.end(), first_ids_.begin() + features_, int64_t{0});
  const int64_t cut_ids = std::reduce(buckets, ids.end(), int64_t{0});
  SHOAL_RETURN_IF_ERROR(
      selected_.Resize(device_, selected_format_, rules_.size() * SamplesOf(me), cut_ids));
  SHOAL_RETURN_IF_ERROR(
      bucketized_.Resize(device_, bucket_format_, routes_.buckets * SamplesOf(me), cut_ids));
  for (size_t i = 0; i < routes_.sets.size(); ++i) {
    const SetRoute& set = routes_.sets[i];
    int64_t bags = 0;
    int64_t set_ids = set.DrawnIds(me);
    for (const int sender : set.senders) {
      bags += (std::ssize(set.served[me]) + std::ssize(set.drawn[me])) * SamplesOf(sender);
      set_ids += IdsOf(set.served[me], counts.ids(sender));
    }
    SHOAL_RETURN_IF_ERROR(routed.bags[i].Resize(device_, FormatOf(set), bags, set_ids));
  }
  return absl::OkStatus();
}

void IdRouter::ListLocalRuns(const BatchCounts& counts, const RoutedBatch& routed) {
  const int64_t samples = SamplesOf(world_.rank());
  const auto select = [&](std::span<const int> features, const BagBuffers& selection) {
    BagCursor to(selection);
    for (const int feature : features) {
      const int64_t ids = counts.ids(world_.rank())[feature];
      AddCopy(BagsInSlice(slice_, feature * samples, first_ids_[feature], HasWeights(feature)),
              to.Take(samples, ids), samples, ids, runs_);
    }
  };
  select(routes_.cut_features, selected_);
  for (size_t i = 0; i < routes_.sets.size(); ++i) {
    if (routes_.sets[i].is_local()) select(routes_.sets[i].features, routed.bags[i]);
  }
}

void IdRouter::ListSentRuns(const BatchCounts& counts) {
  const int64_t samples = SamplesOf(world_.rank());
  std::byte* message = sent_.data();
  for (int owner = 0; owner < world_.size(); message += sent_bytes_[owner++]) {
    std::byte* next = message;
    for (const SetRoute& set : routes_.sets) {
      if (set.is_local()) continue;
      for (const Served& served : set.served[owner]) {
        const int32_t source = served.source;
        const BagSpan from =
            source >= features_
                ? BagCursor(bucketized_).At((source - features_) * samples, first_ids_[source])
                : BagsInSlice(slice_, source * samples, first_ids_[source], HasWeights(source));
        const int64_t ids = counts.ids(world_.rank())[source];
        AddCopy(from, TakeFromMessage(next, FormatOf(set), samples, ids), samples, ids, runs_);
      }
    }
    sent_bytes_[owner] = RoundUp(next - message, kMessageAlignment);
  }
}

void IdRouter::ListReceivedRuns(const BatchCounts& counts, const RoutedBatch& routed) {
  const int me = world_.rank();
  std::vector<std::byte*> next(world_.size());  // By sender: how far its message has been read.
  std::byte* message = received_.data();
  for (int sender = 0; sender < world_.size(); message += received_bytes_[sender++]) {
    int64_t bytes = 0;
    for (const SetRoute& set : routes_.sets) {
      if (set.is_local()) continue;
      bytes += SpanBytes(FormatOf(set), std::ssize(set.served[me]) * SamplesOf(sender),
                         IdsOf(set.served[me], counts.ids(sender)));
    }
    next[sender] = message;
    received_bytes_[sender] = RoundUp(bytes, kMessageAlignment);
  }
  for (size_t i = 0; i < routes_.sets.size(); ++i) {
    const SetRoute& set = routes_.sets[i];
    if (set.is_local()) continue;
    BagCursor to(routed.bags[i]);
    for (const Served& served : set.served[me]) {
      for (const int sender : set.senders) {
        const int64_t samples = SamplesOf(sender);
        const int64_t ids = counts.ids(sender)[served.source];
        AddCopy(TakeFromMessage(next[sender], FormatOf(set), samples, ids), to.Take(samples, ids),
                samples, ids, runs_);
      }
    }
  }
}

absl::Status IdRouter::Pack(Stream& stream, const Batch& batch, const BatchCounts& counts,
                            RoutedBatch& routed) {
  SHOAL_RETURN_IF_ERROR(MakeRoom(routed));
  SHOAL_RETURN_IF_ERROR(slice_.Upload(device_, stream, batch, slice_format_.weighted));
  SHOAL_RETURN_IF_ERROR(SetCounts(counts, routed));
  runs_.clear();
  ListLocalRuns(counts, routed);
  const auto local = static_cast<int32_t>(runs_.size());
  ListSentRuns(counts);
  const auto packed = static_cast<int32_t>(runs_.size());
  ListReceivedRuns(counts, routed);
  SHOAL_RETURN_IF_ERROR(routed.runs.Reserve(device_, std::ssize(runs_), Memory::kStaging));
  std::ranges::copy(runs_, routed.runs.data());
  const auto part = [&](int32_t first, int32_t end) {
    return CopyRuns{routed.runs.data() + first, end - first};
  };
  routed.delivery = part(packed, static_cast<int32_t>(runs_.size()));

  const int32_t before_buckets = routes_.buckets > 0 ? local : 0;
  LaunchRuns(stream, part(0, before_buckets));
  if (routes_.buckets > 0) stream.Replay(bucketize_, [&] { Bucketize(stream); });
  LaunchRuns(stream, part(before_buckets, packed));
  return absl::OkStatus();
}

void IdRouter::Bucketize(Stream& stream) const {
  const auto samples = static_cast<int32_t>(SamplesOf(world_.rank()));
  selected_.ComputeOffsets(stream);
  stream.Launch(
      BlockBucketize{.rules = rules_.data(),
                     .features = static_cast<int32_t>(rules_.size()),
                     .samples = samples,
                     .segments = routes_.buckets,
                     .segment_stride = 1,
                     .input = selected_.in(),
                     .id_count = selected_.id_count(),
                     .output = bucketized_.out(),
                     .id_room = static_cast<int32_t>(std::min(bucket_room_, kMaxIdsPerBatch)),
                     .workspace = workspace_.data()});
  Account(stream, [&] {
    const int64_t ids = selected_.id_count();
    return KernelWork{
        "BlockBucketize",
        static_cast<double>(SpanBytes(selected_format_, rules_.size() * samples, ids) +
                            SpanBytes(bucket_format_, int64_t{routes_.buckets} * samples, ids))};
  });
}

void IdRouter::Deliver(Stream& stream, const RoutedBatch& routed) {
  LaunchRuns(stream, routed.delivery);
}

}  // namespace shoal

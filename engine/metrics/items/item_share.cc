#include "engine/metrics/items/item_share.h"

#include <algorithm>
#include <numeric>

#include "engine/cluster/packed_bytes.h"
#include "sharding/collectives/gpu_wait.h"

namespace shoal {

absl::Status ForEachRun(std::span<const int64_t> numbers,
                        absl::FunctionRef<absl::Status(int64_t, int64_t)> visit) {
  for (int64_t first = 0, end = 0; first < std::ssize(numbers); first = end) {
    ++end;
    while (end < std::ssize(numbers) && numbers[end] == numbers[end - 1] + 1) ++end;
    SHOAL_RETURN_IF_ERROR(visit(first, end - first));
  }
  return absl::OkStatus();
}

absl::Status SpooledItems::Load(Stream& stream, std::span<const int64_t> places,
                                const Matrix& into) {
  loaded_.resize(places.size() * row_bytes_);
  SHOAL_RETURN_IF_ERROR(ForEachRun(places, [&](int64_t index, int64_t count) {
    return rows_.Read(places[index] * row_bytes_,
                      std::span(loaded_).subspan(index * row_bytes_, count * row_bytes_));
  }));
  stream.Copy(static_cast<std::byte*>(into.data), loaded_.data(), std::ssize(loaded_));
  return absl::OkStatus();
}

// The deadline bounds the work on one chunk, so the CPU's are small.
ItemLoader::ItemLoader(Cluster& cluster, ItemShare& items, int64_t dim)
    : cluster_(cluster), items_(items), width_(PaddedWidth(dim)) {
  const int64_t most_values = cluster.device->kind() == DeviceKind::kCpu ? 1 << 18 : 1 << 22;
  chunk_rows_ = std::max<int64_t>(1, std::min(most_values / width_, items.size()));
}

absl::Status ItemLoader::Open() {
  SHOAL_ASSIGN_OR_RETURN(stream_, cluster_.device->NewStream(Priority::kLow));
  return chunk_.ReserveScratch(*cluster_.device, chunk_rows_ * width_);
}

absl::StatusOr<Matrix> ItemLoader::Load(std::span<const int64_t> places) {
  const Matrix chunk = FloatMatrix(chunk_.data(), std::ssize(places), width_);
  SHOAL_RETURN_IF_ERROR(items_.Load(*stream_, places, chunk));
  return chunk;
}

absl::StatusOr<Matrix> ItemLoader::LoadChunk(int64_t first) {
  std::vector<int64_t> places(std::min(chunk_rows_, items_.size() - first));
  std::iota(places.begin(), places.end(), first);
  return Load(places);
}

// Packs the index and the vector of each id that this rank has.
absl::StatusOr<std::string> ItemLoader::PackOwn(std::span<const uint64_t> ids) {
  const GpuWait wait(cluster_.world, *cluster_.device, "the GPU to hand over the items");
  std::string packed;
  for (size_t next = 0; next < ids.size();) {
    std::vector<size_t> indices;
    std::vector<int64_t> places;
    for (; next < ids.size() && std::ssize(places) < chunk_rows_; ++next) {
      const int64_t place = items_.Find(ids[next]);
      if (place == ItemShare::kNoPlace) continue;
      indices.push_back(next);
      places.push_back(place);
    }
    if (places.empty()) break;
    SHOAL_ASSIGN_OR_RETURN(const Matrix chunk, Load(places));
    SHOAL_RETURN_IF_ERROR(stream_->Synchronize());  // A copy within the host may not wait its turn.
    std::vector<float> vectors(chunk.rows * width_);
    stream_->Copy(vectors.data(), chunk_.data(), std::ssize(vectors));
    SHOAL_RETURN_IF_ERROR(stream_->Synchronize());
    for (size_t i = 0; i < indices.size(); ++i) {
      PutBytes(indices[i], packed);
      PutArray(std::span(vectors).subspan(i * width_, width_), packed);
    }
  }
  return packed;
}

absl::StatusOr<ItemLoader::Fetched> ItemLoader::Fetch(std::span<const uint64_t> ids) {
  SHOAL_ASSIGN_OR_RETURN(std::string own, cluster_.world.Agree(PackOwn(ids)));
  const std::string all = JoinOverRanks(cluster_.world, std::move(own));
  Fetched fetched = {std::vector<float>(ids.size() * width_), std::vector<bool>(ids.size())};
  for (std::string_view rest = all; !rest.empty();) {
    const auto index = TakeBytes<size_t>(rest);
    fetched.found[index] = true;
    TakeArray(rest, std::span(fetched.vectors).subspan(index * width_, width_));
  }
  return fetched;
}

}  // namespace shoal

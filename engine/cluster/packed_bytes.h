// Packs values into a message for other ranks or for a temporary file, and takes them out in the
// same order.
#pragma once

#include <algorithm>
#include <cstring>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sharding/collectives/world.h"

namespace shoal {

template <typename T>
void PutArray(std::span<T> values, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

template <typename T>
void TakeArray(std::string_view& bytes, std::span<T> values) {
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(values.data()), values.size_bytes()));
}

template <typename T>
void PutBytes(const T& value, std::string& bytes) {
  PutArray(std::span(&value, 1), bytes);
}

template <typename T>
T TakeBytes(std::string_view& bytes) {
  T value = {};
  TakeArray(bytes, std::span(&value, 1));
  return value;
}

inline void PutText(std::string_view text, std::string& bytes) {
  PutBytes(text.size(), bytes);
  bytes += text;
}

inline std::string_view TakeText(std::string_view& bytes) {
  const auto size = TakeBytes<size_t>(bytes);
  return std::exchange(bytes, bytes.substr(size)).substr(0, size);
}

// Sends each rank its message, and returns those for this rank, joined in rank order.
inline std::string SendToEach(const World& world, const std::vector<std::string_view>& messages) {
  std::string joined;
  std::vector<int64_t> sent;
  for (const std::string_view message : messages) {
    joined += message;
    sent.push_back(std::ssize(message));
  }
  if (world.size() == 1) return joined;
  const std::vector<int64_t> one_count(world.size(), sizeof(int64_t));
  std::vector<int64_t> received(world.size());
  world.AllToAll({sent.data(), one_count}, {received.data(), one_count});
  std::string own(std::reduce(received.begin(), received.end()), '\0');
  world.AllToAll({joined.data(), sent}, {own.data(), received});
  return own;
}

// Gives every rank the messages of all, joined in rank order.
inline std::string JoinOverRanks(const World& world, std::string mine) {
  const std::vector<size_t> sizes = world.AllGatherOne(mine.size());
  std::string joined;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (sizes[rank] == 0) continue;
    std::string theirs = rank == world.rank() ? std::exchange(mine, {}) : std::string();
    world.Broadcast(theirs, rank);
    joined += theirs;
  }
  return joined;
}

}  // namespace shoal

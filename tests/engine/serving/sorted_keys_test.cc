#include "engine/serving/sorted_keys.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <set>
#include <vector>

namespace shoal {
namespace {

void ExpectFindsAsBinarySearch(const std::set<uint64_t>& distinct) {
  const std::vector<uint64_t> keys(distinct.begin(), distinct.end());
  std::vector<uint64_t> wanted = {0, UINT64_MAX};
  for (const uint64_t key : keys) wanted.insert(wanted.end(), {key - 1, key, key + 1});
  for (const uint64_t key : wanted) {
    const int64_t place = std::ranges::lower_bound(keys, key) - keys.begin();
    ASSERT_EQ(FindSortedKey(keys, key), distinct.contains(key) ? place : kNoSuchKey) << key;
  }
}

TEST(SortedKeysTest, FindsKeysInShortLists) {
  ExpectFindsAsBinarySearch({});
  ExpectFindsAsBinarySearch({0});
  ExpectFindsAsBinarySearch({UINT64_MAX});
  ExpectFindsAsBinarySearch({0, UINT64_MAX});
  ExpectFindsAsBinarySearch({5, 6, 9});
}

TEST(SortedKeysTest, FindsKeysHoweverTheyAreSpread) {
  std::mt19937_64 random(1);
  std::set<uint64_t> even;
  std::set<uint64_t> skewed;
  std::set<uint64_t> crowded = {UINT64_MAX};
  for (uint64_t i = 0; i < 5000; ++i) {
    even.insert(random());
    skewed.insert(random() >> (i % 64));
    crowded.insert(3 * i);
  }
  for (const auto& keys : {even, skewed, crowded}) ExpectFindsAsBinarySearch(keys);
}

}  // namespace
}  // namespace shoal

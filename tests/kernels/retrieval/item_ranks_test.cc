#include "kernels/retrieval/item_ranks.h"

#include <algorithm>
#include <limits>

#include "tests/kernels/retrieval/cosine.h"

namespace shoal {
namespace {

class ItemRanksTest : public DeviceTest {
 protected:
  static constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  using Counts = std::vector<int64_t>;

  struct Case {
    Table queries;
    Table items;
    std::vector<int64_t> true_items;
    std::vector<uint8_t> in_use;
    std::vector<int32_t> offsets;
    std::vector<int64_t> left_out;
  };

  Case NewCase(int queries, int items, int dim) {
    Case in = {.queries = RandomTable(queries, dim),
               .items = RandomTable(items, dim),
               .in_use = std::vector<uint8_t>(items, 1),
               .offsets = std::vector<int32_t>(queries + 1)};
    for (int i = 0; i < queries; ++i) in.true_items.push_back(RandomBetween(0, items - 1));
    return in;
  }

  static Counts Reference(const Case& in) {
    Counts counts(in.queries.rows);
    for (int64_t query = 0; query < in.queries.rows; ++query) {
      const double own = RowCosine(in.queries, query, in.items, in.true_items[query]);
      const auto first = in.left_out.begin() + in.offsets[query];
      const auto last = in.left_out.begin() + in.offsets[query + 1];
      for (int64_t item = 0; item < in.items.rows; ++item) {
        if (item == in.true_items[query] || in.in_use[item] == 0) continue;
        if (std::find(first, last, item) != last) continue;
        counts[query] += RowCosine(in.queries, query, in.items, item) >= own ? 1 : 0;
      }
    }
    return counts;
  }

  CountItemsAhead Prepare(const Case& in, DType type) {
    FreeUploads();
    Table true_vectors = in.queries;
    for (int64_t query = 0; query < in.queries.rows; ++query) {
      if (in.true_items[query] >= 0) CopyRow(in.items, in.true_items[query], true_vectors, query);
    }
    return {.queries = {Upload(in.queries, type)},
            .true_vectors = Upload(true_vectors, type),
            .true_items = Upload(in.true_items),
            .items = {Upload(in.items, type)},
            .in_use = Upload(in.in_use),
            .left_out_offsets = in.left_out.empty() ? nullptr : Upload(in.offsets),
            .left_out = Upload(in.left_out),
            .ahead = Upload(Counts(in.queries.rows))};
  }

  Counts Run(const Case& in, DType type, int64_t items_per_call, int64_t chunk_bytes) {
    const CountItemsAhead all = Prepare(in, type);
    for (int64_t first = 0; first < in.items.rows; first += items_per_call) {
      CountItemsAhead op = all;
      op.items.values = all.items.values.Block(
          first, 0, std::min(items_per_call, in.items.rows - first), in.items.cols);
      op.first_item = first;
      op.in_use += first;
      op.chunk_bytes = chunk_bytes;
      stream().Launch(op);
    }
    return Download(all.ahead, in.queries.rows);
  }

  void Check(const Case& in, const Counts& expected) {
    for (const DType type : kTypes) {
      EXPECT_EQ(Run(in, type, in.items.rows, 0), expected) << DTypeName(type);
      EXPECT_EQ(Run(in, type, in.items.rows / 3 + 1, 8000), expected) << DTypeName(type);
    }
  }
};
SHOAL_ON_EACH_DEVICE(ItemRanksTest);

TEST_P(ItemRanksTest, MatchesFloat64WithItemsLeftOut) {
  for (const int dim : {7, 40}) {
    Case in = NewCase(19, 301, dim);
    for (int item = 0; item < 301; item += 9) {
      if (std::ranges::count(in.true_items, item) > 0) continue;
      in.in_use[item] = 0;
      SetRow(in.items, item, kNan);
    }
    for (int query = 0; query < 19; ++query) {
      for (int i = 0; i < query * 5; ++i) in.left_out.push_back(RandomBetween(-3, 310));
      if (query % 2 == 1) in.left_out.push_back(in.true_items[query]);
      in.offsets[query + 1] = static_cast<int32_t>(in.left_out.size());
    }
    SetRow(in.items, 5, 0);
    SetRow(in.items, in.true_items[3], 0);
    CopyRow(in.items, in.true_items[4], in.items, 7);
    Check(in, Reference(in));
  }
}

TEST_P(ItemRanksTest, MatchesFloat64OnMoreItemsThanOneProductTakes) {
  const Case in = NewCase(3, 4200, 8);
  EXPECT_EQ(Run(in, DType::kBf16, 4200, 0), Reference(in));
}

// The cosines differ by about 1e-9, which fp32 cannot tell apart.
TEST_P(ItemRanksTest, SettlesNearTiesExactly) {
  Case in = NewCase(9, 60, 24);
  for (int item = 59; item >= 0; --item) {
    CopyRow(in.items, 0, in.items, item);
    in.items(item, 23) = item * 0x1p-26;
  }
  for (int query = 0; query < 9; ++query) in.queries(query, 23) = query % 2 == 0 ? 0.5 : -0.5;
  Counts expected = in.true_items;
  for (int query = 0; query < 9; query += 2) expected[query] = 59 - expected[query];
  Check(in, expected);
}

TEST_P(ItemRanksTest, AConstantOrRuinedModelRanksLast) {
  const Counts last(10, 49);
  Case in = NewCase(10, 50, 33);
  for (const double value : {0.0, kNan}) {
    for (Table Case::*table : {&Case::queries, &Case::items}) {
      Case ruined = in;
      std::ranges::fill((ruined.*table).values, value);
      Check(ruined, last);
    }
  }
  for (int item = 1; item < 50; ++item) CopyRow(in.items, 0, in.items, item);
  Check(in, last);
}

TEST_P(ItemRanksTest, AQueryWithoutATrueItemMisses) {
  Case in = NewCase(3, 4, 5);
  Counts expected = Reference(in);
  in.true_items[1] = -1;
  expected[1] = kMissedRank;
  Check(in, expected);
}

TEST_P(ItemRanksTest, OneGraphServesAnyCounts) {
  const Case all = NewCase(20, 50, 8);
  CountItemsAhead op = Prepare(all, DType::kBf16);
  int32_t* counts = Upload(std::vector<int32_t>(2));
  op.queries.count = counts;
  op.items.count = counts + 1;
  Graph graph;
  for (const std::vector<int32_t>& now : {std::vector{5, 11}, {20, 50}, {20, 0}}) {
    Case in = all;
    std::fill(in.in_use.begin() + now[1], in.in_use.end(), 0);
    Counts expected = Reference(in);
    std::fill(expected.begin() + now[0], expected.end(), 0);
    stream().Copy(counts, now.data(), 2);
    stream().ZeroBytes(op.ahead, 20 * sizeof(int64_t));
    stream().Replay(graph, [&] { stream().Launch(op); });
    EXPECT_EQ(Download(op.ahead, 20), expected);
  }
}

}  // namespace
}  // namespace shoal

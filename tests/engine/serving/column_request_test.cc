#include "engine/serving/column_request.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace shoal {
namespace {

TEST(ColumnRequestDecoder, RefusesMissingVectorsThatWouldFillTheMemoryUnlessTheyAreShared) {
  DataSpec spec;
  for (int i = 0; i < 4096; ++i)
    spec.numeric.push_back({.column = "v", .width = 4096, .element = i});
  ColumnRequestDecoder decoder(spec, {});
  ColumnRequest request = {.candidates = 5000, .names = {"v"}, .columns = {{.counts = {0}}}};
  EXPECT_TRUE(decoder.Decode(request).ok());

  request.columns[0].counts.resize(request.candidates);
  const absl::Status status = decoder.Decode(request);
  EXPECT_TRUE(absl::IsOutOfRange(status));
  EXPECT_THAT(std::string(status.message()), ::testing::StartsWith("column 'v'"));
}

}  // namespace
}  // namespace shoal

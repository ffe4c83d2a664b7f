#include "kernels/jagged.h"

#include <numeric>

#include "tests/support/device_test.h"

namespace shoal {
namespace {

class JaggedTest : public DeviceTest {};
SHOAL_ON_EACH_DEVICE(JaggedTest);

TEST_P(JaggedTest, CumsumStartsAtZeroAndEndsAtTheTotal) {
  int32_t* offsets = Upload<int32_t>({9, 9, 9, 9});
  stream().Launch(CompleteCumsum{Upload<int32_t>({2, 0, 3}), 3, offsets});
  EXPECT_THAT(Download(offsets, 4), testing::ElementsAre(0, 2, 2, 5));
}

}  // namespace
}  // namespace shoal

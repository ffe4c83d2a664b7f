#include "io/formats/fixed/checksum_pass.h"

#include <zlib.h>

#include <random>
#include <thread>

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

TEST(ChecksumPass, GivesItsVerdictOnceTheLeadReachesTheEnd) {
  std::string bytes;
  bytes.resize(18'000'001);
  std::mt19937 random(1);
  for (size_t i = 0; i < bytes.size(); i += 61) bytes[i] = static_cast<char>(random());
  const TempDir dir;
  std::vector<ChecksummedBytes> members = {{dir.Path("a"), "tiny", 5, 3},
                                           {dir.Path("a"), "large", 10, 17'999'990}};
  for (ChecksummedBytes& member : members) {
    member.crc = crc32_z(0, reinterpret_cast<const Bytef*>(&bytes[member.offset]), member.bytes);
  }
  const auto verdicts = [&] {
    dir.Write("a", bytes);
    ChecksumPass pass(members, std::make_shared<OpenFiles>(), /*lead_bytes=*/4 << 20);
    std::vector<absl::Status> statuses(4);
    {
      std::vector<std::jthread> threads;
      for (int i = 0; i < 4; ++i) {
        threads.emplace_back([&, i] { statuses[i] = pass.StayAheadOf((i + 1) / 4.0); });
      }
    }
    return statuses;
  };
  EXPECT_THAT(verdicts(), testing::Each(absl::OkStatus()));
  for (const size_t damaged : {10, 9'000'000, 17'999'999}) {
    bytes[damaged] ^= 1;
    EXPECT_THAT(verdicts(), testing::ElementsAre(absl::OkStatus(), absl::OkStatus(),
                                                 IsBadInput("large"), IsBadInput("large")));
    bytes[damaged] ^= 1;
  }
}

}  // namespace
}  // namespace shoal

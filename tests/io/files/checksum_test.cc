// The CRCs' values, and the state in which ISA-L leaves a thread.
#include "io/files/checksum.h"

#include <arrow/util/compression.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "io/formats/text/streams/gzip.h"
#include "tests/io/data/read_helpers.h"

namespace shoal {
namespace {

TEST(ChecksumTest, CrcsHaveTheirPublishedCheckValues) {
  EXPECT_EQ(ExtendCrc(ExtendCrc(0, "1234"), "56789"), 0xcbf43926);
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
}

#ifdef __x86_64__

bool CanSeeRegistersInUse() {
  constexpr unsigned kStateLeaf = 0xd;
  constexpr unsigned kReportsUse = 1 << 2;
  unsigned features = 0;
  unsigned unused = 0;
  return __builtin_cpu_supports("avx") &&
         __get_cpuid_count(kStateLeaf, 1, &features, &unused, &unused, &unused) != 0 &&
         (features & kReportsUse) != 0;
}

bool UpperHalvesAreInUse() {
  constexpr unsigned kOfYmmAndZmm = 1 << 2 | 1 << 6;
  unsigned in_use = 0;
  asm volatile("xgetbv" : "=a"(in_use) : "c"(1) : "edx", "memory");
  return (in_use & kOfYmmAndZmm) != 0;
}

// ISA-L itself uses them only on a processor with AVX-512.
bool LeavesUpperHalvesInUse(const auto& call) {
  asm volatile("vcmptrueps %%ymm0, %%ymm0, %%ymm0" ::: "xmm0", "memory");
  call();
  return UpperHalvesAreInUse();
}

TEST(ChecksumTest, IsalLeavesNoUpperHalvesInUse) {
  if (!CanSeeRegistersInUse()) GTEST_SKIP() << "the processor does not say which are in use";
  ASSERT_TRUE(LeavesUpperHalvesInUse([] {}));
  const std::string text = Repeat("1,2,3\n", 10'000);
  EXPECT_FALSE(LeavesUpperHalvesInUse([&] { ExtendCrc(0, text); }));
  EXPECT_FALSE(LeavesUpperHalvesInUse([&] { Crc32c(text); }));

  const std::string packed = Gzip(text);
  std::string unpacked(text.size(), '\0');
  const auto unpacker = NewGzipUnpacker();
  bool is_unpacked = false;
  EXPECT_FALSE(LeavesUpperHalvesInUse([&] {
    is_unpacked =
        unpacker
            ->Decompress(std::ssize(packed), reinterpret_cast<const uint8_t*>(packed.data()),
                         std::ssize(unpacked), reinterpret_cast<uint8_t*>(unpacked.data()))
            .ok();
  }));
  EXPECT_TRUE(is_unpacked);
  EXPECT_EQ(unpacked, text);
}

#endif

}  // namespace
}  // namespace shoal

#include <gmock/gmock.h>

#include "engine/cluster/cluster.h"

namespace shoal {
namespace {

CpuRights RankOn(int host, int first_core, int cores, std::array<CpuQuota, 8> quotas = {}) {
  CpuRights rights = {.host = host, .quotas = quotas};
  for (int core = first_core; core < first_core + cores; ++core) CPU_SET(core, &rights.cores);
  return rights;
}

std::vector<int> SharesOf(const std::vector<CpuRights>& ranks) {
  std::vector<int> shares;
  for (const CpuRights& rank : ranks) shares.push_back(ShareOfCpus(rank, ranks));
  return shares;
}

TEST(ShareOfCpus, WithoutAQuotaRanksDivideTheCoresThatTheyShare) {
  EXPECT_THAT(SharesOf({RankOn(0, 0, 8), RankOn(0, 0, 8), RankOn(0, 8, 6), RankOn(3, 0, 8)}),
              testing::ElementsAre(4, 4, 6, 8));
}

TEST(ShareOfCpus, RanksOfOneContainerDivideItsQuotaEvenOnCoresOfTheirOwn) {
  const CpuQuota quota = {.group = 7, .cpus = 9.5};
  EXPECT_THAT(
      SharesOf({RankOn(0, 0, 32, {quota}), RankOn(0, 32, 32, {quota}), RankOn(2, 0, 64, {quota})}),
      testing::ElementsAre(4, 4, 9));
}

TEST(ShareOfCpus, AParentsQuotaIsSharedAndAChildsIsNot) {
  const CpuQuota parent = {.group = 1, .cpus = 12};
  EXPECT_THAT(SharesOf({RankOn(0, 0, 64, {CpuQuota{2, 3}, parent}),
                        RankOn(0, 0, 64, {CpuQuota{3, 10}, parent})}),
              testing::ElementsAre(3, 6));
}

TEST(ShareOfCpus, IsAtLeastOneAndAtMostTheCores) {
  EXPECT_THAT(SharesOf({RankOn(0, 0, 8, {CpuQuota{1, 0.2}}), RankOn(1, 0, 8, {CpuQuota{1, 100}})}),
              testing::ElementsAre(1, 8));
}

}  // namespace
}  // namespace shoal

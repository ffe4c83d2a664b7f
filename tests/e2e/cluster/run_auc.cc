// Deals seeded scores to the ranks, for test_host_rounds.py: run_auc SAMPLES MAX_BINS.
// Each rank prints the bits of their AUC and their average precision.
#include <algorithm>
#include <iostream>
#include <random>

#include "absl/strings/str_format.h"
#include "engine/metrics/score_bins.h"
#include "sharding/collectives/watch/watchdog.h"

int main(int argc, char** argv) {
  SHOAL_CHECK(argc == 3);
  const auto world = shoal::World::Join(std::make_unique<shoal::Watchdog>(
      [](const std::string& message) { std::cerr << message << "\n"; }));
  shoal::ScoreBins bins(std::stoul(argv[2]));
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (int i = 0; i < std::stoi(argv[1]); ++i) {
    const float label = i % 7 == 0 ? 1 : 0;
    const float score = normal(random) + label;
    const float weight = 0.5F * static_cast<float>(1 + random() % 4);
    // Low ranks get more scores, so that the ranks drop different numbers of bits.
    const auto rank = std::min(random() % world->size(), random() % world->size());
    if (static_cast<int>(rank) == world->rank()) bins.Add(score, label, weight);
  }
  const shoal::CurveSums curves = bins.Finish(*world);
  std::cout << absl::StrFormat("%a,%a\n", curves.Auc().value(), curves.AveragePrecision().value())
            << std::flush;
}

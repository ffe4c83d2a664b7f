// Ranks items for one user by the first task of an export, such as that of the quick start's model,
// and prints what each task predicts:
//   rank_items EXPORT
#include <algorithm>
#include <iostream>
#include <numeric>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/serving/predictor.h"

int main(int argc, char** argv) {
  using shoal::Predictor;
  if (argc != 2) {
    std::cerr << "usage: rank_items EXPORT\n";
    return 2;
  }
  // Once, at start-up.
  const auto predictor = Predictor::Open(argv[1]);
  if (!predictor.ok()) {
    std::cerr << predictor.status().message() << "\n";
    return 1;
  }

  // For each request: the values as the training data had them, before any hashing.
  const Predictor::Request visit = {{"user", "user7"}, {"site", "site2"}, {"position", 1}};
  const std::vector<Predictor::Request> items = {
      {{"item", "item3"}, {"tags", "tag1|tag17"}, {"price", 19.99}},
      {{"item", "item8"}, {"tags", "tag4"}, {"price", 120}},
      {{"item", "item21"}, {"tags", ""}, {"price", ""}}};
  const auto scores = (*predictor)->PredictAll(visit, items);  // [item][task]
  if (!scores.ok()) {
    std::cerr << scores.status().message() << "\n";
    return 1;
  }

  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](size_t a, size_t b) { return (*scores)[a][0] > (*scores)[b][0]; });
  for (const size_t i : order) {
    std::cout << std::get<std::string_view>(items[i].front().value);
    for (const double score : (*scores)[i]) std::cout << " " << score;
    std::cout << "\n";
  }
}

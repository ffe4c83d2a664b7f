// Gives a Predictor the calls in a JSON file, on several threads at once:
//   run_predictor EXPORT FILE
// The file has Options' fields, "clones", and "calls": each a request, which is a list of
// [column, value], and then optionally a list of candidates. Prints each clone's answers.
// With "all" they are those of PredictAll, after the names of the tasks.
// With "deltas", the clones repeat the first call while those folders are applied in turn.
#include <atomic>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/serving/predictor.h"
#include "kernels/runtime/check.h"

namespace shoal {
namespace {

using Json = nlohmann::json;

Predictor::Request ToRequest(const Json& fields) {
  Predictor::Request request;
  for (const Json& field : fields) {
    auto& value =
        request.emplace_back(Predictor::Field{field[0].get_ref<const std::string&>()}).value;
    if (field[1].is_string()) {
      value = field[1].get_ref<const std::string&>();
    } else if (field[1].is_number_integer()) {
      value = field[1].get<int64_t>();
    } else {
      value = field[1].get<double>();
    }
  }
  return request;
}

template <typename T>
Json ToJson(const absl::StatusOr<T>& result) {
  return result.ok() ? Json(*result) : Json(result.status().ToString());
}

Json Answer(Predictor& predictor, const Json& call, bool all) {
  const Predictor::Request request = ToRequest(call[0]);
  if (call.size() == 1) {
    return all ? ToJson(predictor.PredictAll(request)) : ToJson(predictor.Predict(request));
  }
  std::vector<Predictor::Request> candidates;
  for (const Json& fields : call[1]) candidates.push_back(ToRequest(fields));
  return all ? ToJson(predictor.PredictAll(request, candidates))
             : ToJson(predictor.Predict(request, candidates));
}

// Returns how each delta fared, each clone's answers without repeats, and the mapped tensor files.
Json ServeThroughDeltas(std::span<const std::unique_ptr<Predictor>> clones, const Json& job) {
  std::vector<Json> answers(clones.size(), Json::array());
  std::vector<std::atomic<int64_t>> calls(clones.size());
  const auto serve = [&](const std::stop_token& stop, size_t i) {
    for (; !stop.stop_requested(); ++calls[i]) {
      const Json answer = Answer(*clones[i], job["calls"][0], /*all=*/false);
      if (answers[i].empty() || answers[i].back() != answer) answers[i].push_back(answer);
    }
  };
  const auto await_whole_calls = [&] {
    for (const std::atomic<int64_t>& count : calls) {
      for (const int64_t before = count; count < before + 2;) std::this_thread::yield();
    }
  };
  Json result;
  {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < clones.size(); ++i) threads.emplace_back(serve, i);
    await_whole_calls();
    for (const std::string folder : job["deltas"]) {
      const std::jthread cloner([&] { SHOAL_CHECK(clones.back()->Clone().ok()); });
      result["statuses"].push_back(clones.front()->ApplyDelta(folder).ToString());
      await_whole_calls();
    }
  }
  result["answers"] = answers;
  result["late_clone"] = Answer(*clones.back()->Clone().value(), job["calls"][0], /*all=*/false);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with(".safetensors")) result["mapped"].push_back(line.substr(line.find('/')));
  }
  return result;
}

Json Run(const std::string& folder, const Json& job) {
  Predictor::Options options;
  options.verify = job.value("verify", options.verify);
  options.max_batch = job.value("max_batch", options.max_batch);
  options.tuning_file = job.value("tuning_file", "");
  options.cuda_graphs = job.value("cuda_graphs", options.cuda_graphs);
  if (job.contains("gpu")) options.gpu = job["gpu"].get<int>();
  auto first = Predictor::Open(folder, options);
  if (!first.ok()) return first.status().ToString();

  std::vector<std::unique_ptr<Predictor>> clones(job.value("clones", 1));
  const auto on_each_thread = [&](const auto& work) {
    std::vector<std::jthread> threads;
    for (size_t i = 0; i < clones.size(); ++i) threads.emplace_back(work, i);
  };
  on_each_thread([&](size_t i) { clones[i] = (*first)->Clone().value(); });
  first->reset();
  if (job.contains("deltas")) return ServeThroughDeltas(clones, job);
  std::vector<Json> answers(clones.size(), Json::array());
  const bool all = job.value("all", false);
  on_each_thread([&](size_t i) {
    if (all) answers[i].push_back(clones[i]->tasks());
    for (const Json& call : job["calls"]) answers[i].push_back(Answer(*clones[i], call, all));
  });
  return answers;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  SHOAL_CHECK(argc == 3);
  std::cout << shoal::Run(argv[1], shoal::Json::parse(std::ifstream(argv[2]))) << "\n";
}

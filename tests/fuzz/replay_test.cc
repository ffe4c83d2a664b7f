// Runs the fuzz targets without libFuzzer. They abort on a fault.
#include <filesystem>
#include <fstream>
#include <random>

#include "io/store/safetensors.h"
#include "tests/fuzz/data_fuzz.h"
#include "tests/fuzz/request_fuzz.h"
#include "tests/fuzz/reseal.h"
#include "tests/support/status_matchers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace shoal {
namespace {

const std::filesystem::path kCorpus = SHOAL_SOURCE_DIR "/tests/fuzz/corpus";

std::string Contents(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// Seeds that the format has left behind would reach only the first check.
TEST(FuzzCorpus, HasSeedsThatTheParsersAccept) {
  EXPECT_EQ(Must(ParseManifest(Resealed(Contents(kCorpus / "checkpoint.json")))).tensors.size(), 2);
  EXPECT_EQ(Must(ParseManifest(Resealed(Contents(kCorpus / "export.json")))).tensors.size(), 2);
  const std::string header = Contents(kCorpus / "header.bin");
  const std::string json = header.substr(0, header.find('\0'));
  EXPECT_EQ(Must(ParseHeader(json, kHeaderLengthBytes + std::ssize(header))).size(), 4);
}

TEST(FuzzCorpus, AndSeededChangesToItPassTheTarget) {
  constexpr std::string_view kLetters = "0123456789-e.,:[]{}\"\\/\xff";
  for (const auto& entry : std::filesystem::directory_iterator(kCorpus)) {
    const std::string seed = Contents(entry.path());
    std::mt19937 random(1);
    for (int round = 0; round < 1000; ++round) {
      std::string input = seed;
      for (int edit = 0; edit < round % 3 && !input.empty(); ++edit) {
        const size_t place = random() % input.size();
        const size_t removed = random() % 2;
        input.replace(place, removed, 1, kLetters[random() % kLetters.size()]);
      }
      LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(input.data()), input.size());
    }
  }
}

TEST(FuzzCorpus, OfDataFilesHasRowsAndSurvivesSeededChanges) {
  for (const char* target :
       {"text", "npy", "npz", "raw", "shoal", "parquet", "orc", "arrow", "jsonl"}) {
    for (const auto& entry : std::filesystem::directory_iterator(kCorpus / "../data" / target)) {
      const std::string seed = Contents(entry.path());
      EXPECT_GE(FuzzDataFile(target, seed), 5) << entry.path();
      std::mt19937 random(1);
      for (int round = 0; round < 200; ++round) {
        std::string input = seed;
        input[random() % input.size()] = static_cast<char>(random());
        FuzzDataFile(target, input);
      }
    }
  }
}

TEST(FuzzCorpus, OfRequestsHasCandidatesAndSurvivesSeededChanges) {
  constexpr std::string_view kLetters = "0123456789-.,|[]\"\xff";
  for (const auto& entry : std::filesystem::directory_iterator(kCorpus / "../requests")) {
    const std::string seed = Contents(entry.path());
    std::mt19937 random(1);
    for (int round = 0; round < 1000; ++round) {
      std::string input = seed;
      input[random() % input.size()] = kLetters[random() % kLetters.size()];
      FuzzInferRequest(input);
    }
    EXPECT_EQ(FuzzInferRequest(seed), 2) << entry.path();
  }
}

}  // namespace
}  // namespace shoal

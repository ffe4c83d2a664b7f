#include <filesystem>

#include "engine/saved/saved_model.h"
#include "io/yaml/parse.h"
#include "io/yaml/value.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

TEST(MigrateTest, StoredSamplesGetTheValuesThatTheyWereTrainedWith) {
  int samples = 0;
  for (const char* folder : {"saved_v1", "trained_v1"}) {
    for (const fs::path& path :
         fs::recursive_directory_iterator(fs::path(SHOAL_SOURCE_DIR "/tests/e2e") / folder)) {
      if (path.filename() != kManifestFile) continue;
      SCOPED_TRACE(path.string());
      ++samples;
      const auto store = Must(TensorStore::Open(path.parent_path()));
      absl::Status status;
      const YamlNode stored = Must(ParseYaml(store->manifest().config, {}));
      const YamlNode migrated = Must(MigratedConfig(*store));
      EXPECT_FALSE(YamlValue(stored, status)["data"]["quote"].present());
      const YamlValue data = YamlValue(migrated, status)["data"];
      EXPECT_EQ(data["quote"].Text(), "\"");
      EXPECT_EQ(data["bad_rows"].Text(), "error");
      EXPECT_EQ(data["numeric_scaling"].Text(), "none");
      EXPECT_TRUE(data["missing"].is_list());
      EXPECT_EQ(status, absl::OkStatus());

      // What this release would store for the model reads back as the same model.
      const std::string resolved = ResolvedYaml(Must(StoredConfig(*store)));
      EXPECT_EQ(ResolvedYaml(Must(ParseConfig(resolved, "resolved", {}))), resolved);
    }
  }
  EXPECT_GE(samples, 11);
}

}  // namespace
}  // namespace shoal

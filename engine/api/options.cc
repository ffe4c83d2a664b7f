#include "engine/api/options.h"

#include <filesystem>
#include <utility>

#include "engine/config/tuning_section.h"
#include "io/yaml/parse.h"

namespace shoal {

absl::StatusOr<Config> ConfigFile::Load() const {
  if (!text) return LoadConfig(path, overrides);
  std::error_code error;
  const std::string folder = std::filesystem::current_path(error);
  if (error) return BadInput(path, ": cannot find the working folder: ", error.message());
  SHOAL_ASSIGN_OR_RETURN(YamlNode tree, ParseYaml(*text, {.name = path, .folder = folder}));
  ApplyTuningVariables(tree);
  return ReadConfig(std::move(tree), overrides);
}

}  // namespace shoal

#include "launch/cli/commands/commands.h"

namespace shoal {
namespace {

std::string ConvertText(const Json& result) {
  std::vector<TextRow> fields;
  for (const char* name : {"train", "eval"}) {
    const Json& part = result[name];
    if (part.is_null()) continue;
    const int64_t skipped = part["skipped_rows"];
    fields.push_back(
        {name,
         Cat(Counted(part["records"], "record"), skipped > 0 ? Cat(" (", skipped, " bad)") : "",
             ", ", FormatBytes(part["bytes"]), " in ", part["file"].get<std::string>())});
  }
  fields.push_back({"config", result["config"]});
  return AlignColumns(fields, {"ll"});
}

}  // namespace

int Convert(const ConfigFile& config, const ConvertOptions& options, bool json) {
  return RunOnAllRanks(
      json, [&](Engine& engine) { return ToReport(engine.Convert(config, options), ConvertText); });
}

}  // namespace shoal

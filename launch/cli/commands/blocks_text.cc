#include "launch/cli/commands/blocks_text.h"

#include <cstdint>
#include <vector>

#include "kernels/runtime/status.h"
#include "launch/cli/table.h"

namespace shoal {

std::string BlocksText(const Json& model) {
  std::vector<TextRow> rows = {{"block", "op", "inputs", "outputs", "parameters", "FLOPs"}};
  int64_t parameters = 0;
  int64_t flops = 0;
  const auto add = [&](const Json& part, const std::string& kind) {
    rows.push_back({part["name"], kind, part["input_width"].dump(), part["output_width"].dump(),
                    part["parameters"].dump(), part["flops"].dump()});
    parameters += part["parameters"].get<int64_t>();
    flops += part["flops"].get<int64_t>();
  };
  for (const Json& block : model["blocks"]) add(block, block["op"]);
  rows.insert(rows.end(), {{}, {"task", "loss"}});
  for (const Json& task : model["tasks"]) {
    std::string kind = task["loss"];
    if (!task["given"].is_null()) kind += Cat(", given ", task["given"].get<std::string>());
    add(task, task["wide"] ? Cat(kind, ", wide") : kind);
  }
  return Cat(AlignColumns(rows, {"llrrrr"}), "Without the tables, that is ", parameters,
             " parameters, and ", flops, " FLOPs in a sample's forward pass.\n");
}

}  // namespace shoal

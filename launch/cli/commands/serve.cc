#include "launch/cli/commands/commands.h"
#include "launch/cli/console.h"
#include "launch/server/server.h"

namespace shoal {
namespace {

std::string ServeText(const Json& result) {
  return Cat("scored ", Counted(result["candidates"], "candidate"), " in ",
             Counted(result["requests"], "request"), "\n");
}

}  // namespace

int Serve(const ServeOptions& options, bool json) {
  return RunAlone(json, [&](Engine& engine, bool /*launched*/) {
    Console console;
    return ToReport(RunServer(options, engine.world(), console), ServeText);
  });
}

}  // namespace shoal

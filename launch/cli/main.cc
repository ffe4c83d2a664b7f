// Declares the commands and their flags, and hands each command to its function.
#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <csignal>
#include <string_view>

#include "absl/strings/numbers.h"
#include "engine/export/export.h"
#include "launch/cli/commands/commands.h"
#include "launch/cli/console.h"
#include "launch/cli/examples.h"
#include "launch/cli/outcome.h"
#include "sharding/planner/cost/machine.h"

namespace shoal {
namespace {

constexpr char kModelHelp[] =
    "A run folder (its best checkpoint), RUN/last, a checkpoint or an export";

// The arguments that several commands share.
struct RunOptions {
  ConfigFile config;
  bool json = false;
};

std::string RefuseEmpty(const std::string& text) { return text.empty() ? "is empty" : ""; }

// A flag that may be repeated, and takes a list with commas each time.
CLI::Option* AddListOption(CLI::App& command, const char* name, std::vector<std::string>& lists,
                           const char* help) {
  return command.add_option(name, lists, help)->type_name("A,B,...")->allow_extra_args(false);
}

CLI::Option* AddRanksPerNodeOption(CLI::App& command, int& ranks) {
  return command
      .add_option("--ranks-per-node", ranks,
                  "By default 8 GPUs to a node, and all CPU ranks on one")
      ->check(CLI::Range(1, kMostPlannedRanks));
}

void AddJsonFlag(CLI::App& command, RunOptions& options) {
  command.add_flag("--json", options.json, "Print exactly one JSON object on standard output");
}

void AddSetOption(CLI::App& command, std::vector<std::string>& overrides) {
  command
      .add_option("--set", overrides,
                  "Override a config key with a YAML value; null unsets it. Repeatable")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void AddRunOptions(CLI::App& command, RunOptions& options) {
  CLI::Option* config = command.add_option("config", options.config.path, "The YAML file");
  config->type_name("FILE")->required(access(kDefaultConfig, F_OK) != 0);
  config->default_val(kDefaultConfig);
  AddSetOption(command, options.config.overrides);
  AddJsonFlag(command, options);
}

void AddInitOptions(CLI::App& command, InitCommand& init) {
  InitRequest& request = init.request;
  DataSpec& spec = request.spec;
  command.add_option("data", request.data, "Files, folders or globs")
      ->required()
      ->type_name("DATA");
  AddListOption(command, "--label", request.labels, "The column to predict, or one for each task")
      ->required();
  command.add_option("--eval", request.eval, "Evaluate on these files, in place of a holdout")
      ->type_name("DATA")
      ->allow_extra_args(false);
  command.add_option("--time", request.time, "Hold out the latest rows by this column, or none")
      ->type_name("COLUMN");
  command.add_option("--group", request.group, "The user or request, for gAUC, or none")
      ->type_name("COLUMN");
  command.add_option("--weight", request.weight, "The weight of each row")->type_name("COLUMN");
  AddListOption(command, "--ids", request.ids, "Give these columns a table");
  AddListOption(command, "--numeric", request.numeric, "Read these columns as numbers");
  AddListOption(command, "--drop", request.drop, "Leave these columns out");
  AddListOption(command, "--use", request.use, "Keep these columns, whatever speaks against them");
  command.add_flag("--no-attention", request.no_attention,
                   "Only average the lists that hold another column's ids");
  command
      .add_option("--out", init.out, "Where the config goes: shoal.yaml by default, - to print it")
      ->type_name("CONFIG");
  AddListOption(command, "--columns", spec.columns,
                "The columns to use, or the names of all in a file without a header");
  command.add_option("--at-least", request.rule.at_least, "Count labels from this value on as 1")
      ->type_name("X");
  AddListOption(command, "--positive", request.rule.positive, "Count these labels as 1");
  command.add_option("--encoding", spec.encoding, "If it is not UTF-8, such as windows-1252")
      ->type_name("NAME");
  command.add_option("--delimiter", spec.delimiter, "If it is not a comma, tab, semicolon or bar")
      ->type_name("CHARACTER");
  command
      .add_option("--scan-rows", request.scan_rows,
                  "Read about so many rows, however long it takes")
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 60).description(""))
      ->type_name("N");
  command.add_flag("--skip-bad-rows", spec.skip_bad_rows,
                   "Skip damaged rows, here and in training");
  command.add_flag("--force", init.force, "Replace an existing config");
}

void AddBenchOptions(CLI::App& command, BenchOptions& options) {
  command.add_option("--rounds", options.rounds, "Timed rounds of 16 steps, after a warm-up")
      ->check(CLI::Range(1, 100000))
      ->capture_default_str();
  command.add_flag("--profile", options.profile, "Also time each kernel alone, beside its bound");
  CLI::Option* as_rank =
      command
          .add_option("--as-rank", options.as_rank,
                      "Time rank R of the plan for N ranks on this one device; R may be 'slowest'")
          ->type_name("R/N")
          ->check([](const std::string& text) { return text.empty() ? "expected R/N" : ""; });
  AddRanksPerNodeOption(command, options.ranks_per_node)->needs(as_rank);
}

void AddPlanOptions(CLI::App& command, PlanOptions& options) {
  command
      .add_option("--ranks", options.ranks, "Ranks to plan for; by default, as many as run this")
      ->check(CLI::Range(1, kMostPlannedRanks));
  AddRanksPerNodeOption(command, options.ranks_per_node);
  command.add_option("--gpu", options.gpu, "The card; by default the one here, or else an H100")
      ->transform(
          CLI::IsMember({std::string(kH100.name), std::string(kH200.name)}, CLI::ignore_case));
  const CLI::Validator is_rate(
      [](const std::string& text) -> std::string {
        double rate = 0;
        const bool valid = absl::SimpleAtod(text, &rate) && rate >= 1e-6 && rate <= 1e6;
        return valid ? "" : "expected GB/s from 1e-6 to 1e6, not " + text;
      },
      "GB/s");
  command
      .add_option("--link-inside", options.inside_node,
                  "Plan for this rate for each rank inside a node")
      ->check(is_rate);
  command.add_option("--link-between", options.between_nodes, "The same, between nodes")
      ->check(is_rate);
}

void AddScoreOptions(CLI::App& command, RunOptions& options, ScoreRequest& score) {
  command.add_option("model", score.model, kModelHelp)->required()->type_name("MODEL");
  command.add_option("data", score.data, "Files, folders or globs")->required()->type_name("DATA");
  AddSetOption(command, score.overrides);
  AddJsonFlag(command, options);
}

void AddEvalOptions(CLI::App& command, EvalOptions& eval) {
  const auto add_column = [&](const char* name, std::string& column, const char* help) {
    command.add_option(name, column, help)->check(RefuseEmpty)->type_name("COLUMN");
  };
  add_column("--group-by", eval.group_by,
             "Add gAUC and NDCG over its groups, in place of data.group");
  add_column("--slice", eval.slice, "Repeat the metrics for each of its values");
}

void AddPredictOptions(CLI::App& command, PredictOptions& predict) {
  command.add_option("--out", predict.out, "A CSV or .parquet file, in place of standard output")
      ->check(RefuseEmpty)
      ->type_name("FILE");
  AddListOption(command, "--keep", predict.keep, "Input columns to write before the predictions");
  command.add_flag("--verbatim", predict.verbatim,
                   "Copy kept cells as they are, even those a spreadsheet would run as formulas");
}

void AddEmbedOptions(CLI::App& command, EmbedOptions& embed) {
  command.add_option("--block", embed.block, "A block of the model, or a feature")
      ->required()
      ->type_name("NAME");
  command.add_option("--out", embed.out, "A Parquet file")
      ->required()
      ->check(RefuseEmpty)
      ->type_name("FILE");
  AddListOption(command, "--keep", embed.keep, "Input columns to write before the vectors");
}

void AddRecommendOptions(CLI::App& command, RecommendOptions& recommend) {
  command
      .add_option("--candidates", recommend.candidates, "A file, folder or glob; a row for each")
      ->required()
      ->check(RefuseEmpty)
      ->type_name("FILE");
  command.add_option("--top", recommend.top, "How many candidates each row gets")
      ->check(CLI::Range(int64_t{1}, int64_t{1} << 40).description(""))
      ->capture_default_str()
      ->type_name("K");
  command.add_option("--task", recommend.task, "Which retrieval or next_item task, of several")
      ->type_name("NAME");
  AddPredictOptions(command, recommend.output);
}

void AddExportOptions(CLI::App& command, ExportCommand& options) {
  command.add_option("model", options.model, kModelHelp)->required()->type_name("MODEL");
  command.add_option("--out", options.out, "A new or empty folder")->required()->type_name("DIR");
  command
      .add_option("--since", options.since,
                  "Write a delta: only what differs from this export or delta, beside it")
      ->type_name("EXPORT");
  const auto add_choice = [&](const char* name, std::string& value, const char* help,
                              const std::vector<std::string>& choices) {
    command.add_option(name, value, help)->check(CLI::IsMember(choices))->capture_default_str();
  };
  add_choice("--tables", options.tables, "The tables' type; by default fp32, or a chain's own",
             kExportTableTypes);
  add_choice("--dense", options.dense, "The dense layers' type, with the same default",
             kExportDenseTypes);
  command
      .add_option("--int4-group", options.int4_group,
                  "Weights that share a scale with --dense int4; by default as trained, or 128")
      ->check(CLI::IsMember(kExportInt4Groups));
  add_choice("--format", options.format, "onnx adds model.onnx to the folder", kExportFormats);
}

void AddServeOptions(CLI::App& command, ServeOptions& serve) {
  command.add_option("export", serve.model, "An export or a delta")->type_name("EXPORT");
  command.add_option("--listen", serve.listen, "Port 0 takes a free one, and prints it")
      ->capture_default_str()
      ->type_name("HOST:PORT");
  command.add_option("--name", serve.name, "The model's name in URLs")->capture_default_str();
  command.add_option("--watch", serve.watch, "Serve the last export by name in here, as they come")
      ->type_name("DIR");
  command.add_flag("--map-tables", serve.map_tables,
                   "Map the tables instead of copying them; their files must then never change");
  const auto add_number = [&](const char* name, auto& value, auto least, auto most,
                              const char* type, const char* help) {
    return command.add_option(name, value, help)
        ->check(CLI::Range(least, most).description(""))
        ->type_name(type);
  };
  add_number("--workers", serve.workers, 1, 1024, "N", "Batches at once; by default by the cores");
  HttpLimits& http = serve.http;
  const auto add_size = [&](const char* name, int64_t& bytes, int64_t most, const char* help) {
    return add_number(name, bytes, int64_t{1}, most, "BYTES", help)
        ->transform(CLI::AsSizeValue(true).description(""));
  };
  const auto add_seconds = [&](const char* name, double& seconds, const char* help) {
    return add_number(name, seconds, 0.001, 1e6, "SECONDS", help)
        ->check([](const std::string& text) {  // NaN is outside no range.
          double value = 0;
          return absl::SimpleAtod(text, &value) && !std::isnan(value) ? "" : "is not a number";
        });
  };
  for (CLI::Option* option :
       {add_number("--threads", serve.threads, 1, 1024, "N", "The CPU threads of each worker"),
        add_size("--max-body", http.body_bytes, int64_t{1} << 30, "Of one request, such as 16MB"),
        add_size("--max-buffered", http.buffered_bytes, int64_t{1} << 40, "Of all open requests"),
        add_number("--max-candidates", serve.candidates, 1, 1 << 24, "N", "In one request"),
        add_number("--max-connections", http.connections, 1, 1 << 20, "N", "Open at once"),
        add_seconds("--request-timeout", http.request_seconds, "To send a whole request"),
        add_seconds("--idle-timeout", http.idle_seconds, "Between a connection's requests"),
        add_seconds("--score-timeout", serve.score_seconds, "To queue and score a request")}) {
    option->capture_default_str();
  }
  AddSetOption(command, serve.overrides);
}

// A file opened later would take a closed stream's number, and receive its text. Writing to these
// still fails.
void OccupyClosedStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

int Main(int argc, char** argv) {
  CLI::App app("Shoal trains recommenders with large embedding tables.", "shoal");
  app.footer(kExamples);
  app.require_subcommand(0, 1);
  bool wants_version = false;
  app.add_flag("--version", wants_version, "The same as shoal version");
  RunOptions options;
  TrainOptions train_options;
  PlanOptions plan_options;
  BenchOptions bench_options;

  InitCommand init_options;
  CLI::App& init =
      *app.add_subcommand("init", "Look at data, and write a config that trains on it");
  AddInitOptions(*init.footer(kInitExamples), init_options);
  AddJsonFlag(init, options);
  CLI::App& train = *app.add_subcommand("train", "Train a model and evaluate it");
  AddRunOptions(*train.footer(kTrainExamples), options);
  CLI::Option* resume = train.add_flag(
      "--resume", train_options.resume,
      "Continue the run in the config's output folder, or start it if there is none");
  train
      .add_flag("--accept-changed-data", train_options.accept_changed_data,
                "Resume even though the training files have changed, at the same record number")
      ->needs(resume);
  CLI::App& plan = *app.add_subcommand("plan", "Show where tables would live, and if they fit");
  AddRunOptions(*plan.footer(kPlanExamples), options);
  AddPlanOptions(plan, plan_options);
  ScoreRequest score_options;
  EvalOptions eval_options;
  PredictOptions predict_options;
  CLI::App& eval = *app.add_subcommand("eval", "Measure a saved model on labelled data");
  AddScoreOptions(*eval.footer(kEvalExamples), options, score_options);
  AddEvalOptions(eval, eval_options);
  CLI::App& predict =
      *app.add_subcommand("predict", "Write a saved model's predictions as CSV or Parquet");
  AddScoreOptions(*predict.footer(kPredictExamples), options, score_options);
  AddPredictOptions(predict, predict_options);
  EmbedOptions embed_options;
  CLI::App& embed =
      *app.add_subcommand("embed", "Write the vectors of a block or a feature as Parquet");
  AddScoreOptions(*embed.footer(kEmbedExamples), options, score_options);
  AddEmbedOptions(embed, embed_options);
  RecommendOptions recommend_options;
  CLI::App& recommend =
      *app.add_subcommand("recommend", "Write the best candidates for each row of data");
  AddScoreOptions(*recommend.footer(kRecommendExamples), options, score_options);
  AddRecommendOptions(recommend, recommend_options);
  CLI::App& bench = *app.add_subcommand("bench", "Time the step that train runs");
  AddRunOptions(*bench.footer(kBenchExamples), options);
  AddBenchOptions(bench, bench_options);
  CLI::App& tune = *app.add_subcommand("tune", "Find the fastest kernels, for the tuning file");
  AddRunOptions(*tune.footer(kTuneExamples), options);
  bool explain = false;
  tune.add_flag("--explain", explain, "Also list each candidate, with its metrics and times");
  ConvertOptions convert_options;
  CLI::App& convert = *app.add_subcommand("convert", "Rewrite the data in the fastest format");
  AddRunOptions(*convert.footer(kConvertExamples), options);
  convert.add_option("--out", convert_options.out, "A new or empty folder")
      ->required()
      ->type_name("DIR");
  convert.add_flag("--shuffle", convert_options.shuffle,
                   "Shuffle all the training data once, instead of in windows in every epoch");
  ExportCommand export_options;
  CLI::App& exporter = *app.add_subcommand("export", "Write a model's weights for serving");
  AddExportOptions(*exporter.footer(kExportExamples), export_options);
  AddJsonFlag(exporter, options);
  ServeOptions serve_options;
  CLI::App& serve = *app.add_subcommand("serve", "Answer requests for predictions over HTTP");
  AddServeOptions(*serve.footer(kServeExamples), serve_options);
  AddJsonFlag(serve, options);
  CLI::App& inspect = *app.add_subcommand("inspect", "List what a checkpoint or an export holds");
  std::string inspected;
  bool verify = false;
  inspect.add_option("model", inspected, kModelHelp)->required()->type_name("FOLDER");
  inspect.add_flag("--verify", verify, "Read every file, and check every checksum");
  AddJsonFlag(*inspect.footer(kInspectExamples), options);
  CheckOptions check_options;
  CLI::App& check = *app.add_subcommand("check", "Test the ranks, their links and their folder");
  check
      .add_option("--folder", check_options.folder,
                  "The shared folder that runs will write to; by default the working folder")
      ->type_name("DIR");
  AddSetOption(check, check_options.overrides);
  AddJsonFlag(*check.footer(kCheckExamples), options);
  CLI::App& version = *app.add_subcommand("version", "Show the version, libraries and GPUs");
  AddJsonFlag(*version.footer(""), options);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    // The ranks meet so that only one of them answers.
    const std::unique_ptr<World> world = World::Join(NewWatchdog(false));
    const bool wants_help = error.get_exit_code() == 0;
    if (world->rank() != 0) return wants_help ? 0 : kExitBadInput;
    if (wants_help) return PrintResult(app.help());
    const bool json = std::find(argv, argv + argc, std::string_view("--json")) != argv + argc;
    PrintError(std::string(error.what()) + "; see shoal --help", json);
    return kExitBadInput;
  }
  const auto& [config, json] = options;
  if (init.parsed()) return Init(init_options, json);
  if (train.parsed()) return Train(config, train_options, json);
  if (plan.parsed()) return ShowPlan(config, plan_options, json);
  if (eval.parsed()) return Eval(score_options, eval_options, json);
  if (predict.parsed()) return Predict(score_options, predict_options, json);
  if (embed.parsed()) return Embed(score_options, embed_options, json);
  if (recommend.parsed()) return Recommend(score_options, recommend_options, json);
  if (bench.parsed()) return Bench(config, bench_options, json);
  if (tune.parsed()) return Tune(config, explain, json);
  if (convert.parsed()) return Convert(config, convert_options, json);
  if (exporter.parsed()) return Export(export_options, json);
  if (serve.parsed()) return Serve(serve_options, json);
  if (inspect.parsed()) return Inspect(inspected, verify, json);
  if (check.parsed()) return Check(check_options, json);
  if (version.parsed() || wants_version) return Version(json);
  const std::unique_ptr<World> world = World::Join(NewWatchdog(false));
  if (world->rank() == 0) std::fputs(app.help().c_str(), stderr);
  return kExitBadInput;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  shoal::OccupyClosedStreams();
  // A limit on file size, or a closed pipe, then fails the write, and does not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return shoal::Main(argc, argv);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "shoal: error: %s\n", failure.what());
    return shoal::kExitFailure;
  }
}

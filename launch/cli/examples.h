// The examples that end the --help of the program and of each command.
#pragma once

namespace shoal {

inline constexpr char kExamples[] = R"(Examples:
  shoal init clicks.parquet --label clicked && shoal train
  shoal train configs/quickstart.yaml
  mpirun -n 8 --bind-to none shoal train clicks.yaml --set train.batch=65536
  shoal plan clicks.yaml --ranks 16
  shoal bench configs/bench/dcnv2.yaml --json

Exit status: 0 done; 2 bad usage, config or data; 1 any other failure;
75 stopped by a signal, after saving.)";

inline constexpr char kInitExamples[] = R"(Examples:
  shoal init clicks.parquet --label clicked
  shoal init feed.parquet --label clicked,bought,seconds --time ts --ids shop --drop note
  shoal init 'logs/*.csv.gz' --label event --positive click,buy --out clicks.yaml
  shoal init u.data --columns user,item,stars,time --label stars --at-least 4 > ratings.yaml)";

inline constexpr char kTrainExamples[] = R"(Examples:
  shoal train clicks.yaml --set output=runs/first
  shoal train clicks.yaml --set output=runs/first --set checkpoint.every_steps=1000 --resume
  shoal train configs/criteo.yaml --set data.train=day_0.gz
  shoal train clicks.yaml --set model.interaction=cross --set 'model.cross={layers: 2, rank: 32}')";

inline constexpr char kEvalExamples[] = R"(Examples:
  shoal eval runs/first test.csv
  shoal eval runs/first test.csv --group-by user --slice country
  shoal eval serving/first 'june/*.csv.gz' --set device=cpu --json)";

inline constexpr char kPredictExamples[] = R"(Examples:
  shoal predict runs/first new.csv --keep user,item --out scores.csv
  shoal predict serving/first new.txt --set 'data.columns=[user, item, price]' | head)";

inline constexpr char kEmbedExamples[] = R"(Examples:
  shoal embed runs/first items.csv --block item --keep item --out items.parquet
  shoal embed serving/first visits.parquet --block top --out visits.vectors.parquet)";

inline constexpr char kRecommendExamples[] = R"(Examples:
  shoal recommend runs/first users.csv --candidates movies.csv --top 10 --keep user
  shoal recommend serving/first users.parquet --candidates stock.csv --top 50 --out best.parquet)";

inline constexpr char kBenchExamples[] = R"(Examples:
  shoal bench configs/bench/dlrm.yaml --profile
  shoal bench configs/bench/mlperf.yaml --as-rank slowest/8
  shoal bench configs/bench/dcnv2.yaml --set data.synthetic.ids=uniform --json)";

inline constexpr char kTuneExamples[] = R"(Examples:
  shoal tune clicks.yaml
  shoal tune configs/bench/dcnv2.yaml --set tuning.file=dcnv2.csv --explain)";

inline constexpr char kPlanExamples[] = R"(Examples:
  shoal plan configs/bench/mlperf.yaml --ranks 8
  shoal plan clicks.yaml --ranks 16 --ranks-per-node 4 --set cluster.device_memory=40GB
  shoal plan clicks.yaml --ranks 3 --set device=cpu --json)";

inline constexpr char kExportExamples[] = R"(Examples:
  shoal export runs/first --out serving/first --tables int8
  shoal export runs/second --out serving/second --since serving/first
  shoal export runs/first/last --out serving/small --tables int4 --format onnx --json)";

inline constexpr char kServeExamples[] = R"(Examples:
  shoal serve serving/first
  shoal serve --watch serving --name clicks --listen 127.0.0.1:9000 --set device=cpu)";

inline constexpr char kConvertExamples[] = R"(Examples:
  shoal convert clicks.yaml --out fast && shoal train fast/config.yaml
  shoal convert clicks.yaml --out shuffled --shuffle)";

inline constexpr char kInspectExamples[] = R"(Examples:
  shoal inspect runs/first
  shoal inspect runs/first/last --verify --json)";

inline constexpr char kCheckExamples[] = R"(Examples:
  launch/run_hosts.py --hostfile hosts.txt shoal check --folder /shared/runs
  mpirun -n 4 --bind-to none shoal check --set device=cpu --json > check.json)";

}  // namespace shoal

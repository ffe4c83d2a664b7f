#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS [TARGET...]]
# Fuzzes each parser for so long, under ASan and UBSan. The targets are store (manifests and
# headers), request (the server's) and the data formats, which are the folders in tests/fuzz/data.
# Needs clang with its runtime and omp.h (on Debian 12: clang, libclang-rt-14-dev, libomp-14-dev).
# Add a failing input to the seeds with its fix.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

seconds=${1:-120}
targets=("${@:2}")
((${#targets[@]} > 0)) || targets=(store request text jsonl npy npz raw shoal parquet orc arrow)

out=build-fuzz
cmake -S tests/fuzz -B "$out" -G Ninja -DCMAKE_CXX_COMPILER=clang++
cmake --build "$out"
for target in "${targets[@]}"; do
  echo "== $target"
  mkdir -p "$out/corpus/$target"
  arguments=(-max_total_time="$seconds" -max_len=8192 -timeout=20 -rss_limit_mb=3072
    -artifact_prefix="$out/$target-" -print_final_stats=1 "$out/corpus/$target")
  if [[ $target == store ]]; then
    "$out/store_fuzz" -dict=tests/fuzz/json.dict "${arguments[@]}" tests/fuzz/corpus
  elif [[ $target == request ]]; then
    "$out/request_fuzz" -dict=tests/fuzz/request.dict "${arguments[@]}" tests/fuzz/requests
  else
    SHOAL_FUZZ_TARGET=$target "$out/data_fuzz" "${arguments[@]}" "tests/fuzz/data/$target"
  fi
done

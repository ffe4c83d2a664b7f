#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS]
# Fuzzes the parsers of manifests and headers under ASan and UBSan. Needs clang and its runtime
# (on Debian 12: clang, libclang-rt-14-dev). Add an input that fails to corpus/ with its fix.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

out=build-fuzz
mkdir -p "$out/corpus"
read -ra libraries < <(pkg-config --libs absl_statusor libxxhash)
clang++ -std=c++20 -O1 -gline-tables-only -I. -fsanitize=fuzzer,address,undefined \
  -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
  -DSHOAL_HAS_CUDA=0 -DSHOAL_XXH_DISPATCH=0 -DSHOAL_VERSION='"fuzz"' \
  tests/fuzz/store_fuzz.cc io/data/text/characters.cc \
  io/store/{checksum,json_*,manifest_*,safetensors,stored_text}.cc \
  "${libraries[@]}" -o "$out/store_fuzz"
"$out/store_fuzz" -max_total_time="${1:-120}" -max_len=4096 -timeout=10 -rss_limit_mb=1024 \
  -dict=tests/fuzz/json.dict -artifact_prefix="$out/" -print_final_stats=1 \
  "$out/corpus" tests/fuzz/corpus

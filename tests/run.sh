#!/usr/bin/env bash
# Installs what the tests need, builds them and runs them all, going on after a failure. The last
# line counts the tests. Those that need a GPU skip themselves where there is none. Arguments go to
# CMake, as in `tests/run.sh -DSHOAL_CUDA=OFF`.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

reports=build/test-reports
exit_statuses=()

# run_suite NAME COMMAND...: the command writes its JUnit report to $reports/NAME.xml.
run_suite() {
  local name=$1 status=0
  shift
  echo "== $name"
  "$@" || status=$?
  exit_statuses+=("$name=$status")
}

# prepare NAME COMMAND...: not a test, so it is counted only if it fails.
prepare() {
  local name=$1
  shift
  echo "== $name"
  "$@" || exit_statuses+=("$name=$?")
}

launch/install_deps.sh libgtest-dev libgmock-dev python3-venv iproute2 dpkg-dev file git curl
rm -rf "$reports"
mkdir -p "$reports"

launch/make_venv.sh build/venv tests/requirements.txt & # It downloads while the compilers work.
venv=$!
# Each architecture adds minutes. Without a GPU to test, Hopper's has the most code to check.
architectures=$(launch/gpu_architectures.sh)
# Its "Shoal: building ..." line says whether CUDA and NCCL were found.
prepare configure cmake --preset test "-DSHOAL_CUDA_ARCHS=${architectures:-90a}" "$@"
prepare build cmake --build --preset test -- -k 0
prepare venv wait "$venv"
# TorchRec asks for the CUDA build of FBGEMM. tests/requirements.txt has what it needs on a CPU.
prepare torchrec build/venv/bin/python -m pip install --quiet --disable-pip-version-check \
  --no-deps torchrec==1.9.2
prepare prometheus tests/unpack_prometheus.sh build/prometheus
prepare open_mpi_5 tests/install_open_mpi5.sh build/openmpi5

# Tests share their cores, where a thread that spins keeps another from its work.
export OMP_WAIT_POLICY=passive

for program in build/bin/*_test; do
  name=${program##*/}
  run_suite "$name" "$program" --gtest_brief=1 "--gtest_output=xml:$reports/$name.xml"
done

export SHOAL_BIN_DIR=${SHOAL_BIN_DIR:-$PWD/build/bin}
# Two files at a time, since many of these tests wait for a deadline or for a launcher.
run_suite python build/venv/bin/python -m pytest -q -n 2 --dist loadfile \
  "--junitxml=$reports/python.xml" tests/e2e tests/peers tests/python

python3 tests/count_tests.py "$reports" "${exit_statuses[@]}"

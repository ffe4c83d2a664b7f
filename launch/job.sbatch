#!/usr/bin/env bash
# A Slurm job that passes its arguments to run_slurm.py:
#   sbatch --nodes=2 --gpus-per-node=8 --time=4:00:00 launch/job.sbatch shoal train clicks.yaml
# Slurm runs a copy of this file, so submit it from Shoal's folder, or set SHOAL_HOME to that.
#SBATCH --job-name=shoal
#SBATCH --exclusive
#SBATCH --mem=0
# Three minutes before the time limit, ask the ranks to stop.
#SBATCH --signal=B:USR1@180
set -euo pipefail

launcher=${SHOAL_HOME:-$PWD}/launch/run_slurm.py
if [[ ! -x $launcher ]]; then
  echo "job.sbatch: there is no $launcher; set SHOAL_HOME to Shoal's folder" >&2
  exit 2
fi
exec "$launcher" "$@"

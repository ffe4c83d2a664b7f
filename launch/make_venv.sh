#!/usr/bin/env bash
# Makes a Python environment, unless the folder already holds one with the same requirements.
set -euo pipefail

if (($# != 2)); then
  echo "usage: $0 FOLDER REQUIREMENTS" >&2
  exit 2
fi
venv=$1
requirements=$2
installed=$venv/installed-requirements.txt

if [[ -x $venv/bin/python ]] && cmp -s "$requirements" "$installed"; then
  exit 0
fi
echo "Installing $requirements into $venv" >&2
rm -f "$installed"
python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements" >&2
# Written last, so that an interrupted install is done again.
cp "$requirements" "$installed"

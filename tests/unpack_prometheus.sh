#!/usr/bin/env bash
# Unpacks the system's package of Prometheus into FOLDER, with its programs in FOLDER/usr/bin.
# Installing it would also start a server on every interface, now and at each boot.
set -euo pipefail

if (($# != 1)); then
  echo "usage: $0 FOLDER" >&2
  exit 2
fi
folder=$1
[[ ! -d $folder ]] || exit 0

mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT

unpack() {
  (cd "$work" && apt-get -q -o APT::Sandbox::User=root download "$1" >&2) &&
    dpkg-deb --extract "$work/$1"_*.deb "$work/root"
}

if ! unpack prometheus; then # The package lists may be old, or absent.
  update=(apt-get -q update)
  ((EUID == 0)) || update=(sudo "${update[@]}")
  "${update[@]}" >&2 || true
  unpack prometheus
fi
# A package of its own since Ubuntu 24.04.
[[ -x $work/root/usr/bin/promtool ]] || unpack promtool
mv -T "$work/root" "$folder"

#!/usr/bin/env bash
# Installs the other readers that judge recordings in tests/it/recordings, and always says so first.
# What Debian has no package of goes into ${XDG_CACHE_HOME:-~/.cache}/tracestub-suites.
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/lib/install.sh

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tracestub-suites
mkdir -p "$cache"
exec {lock}>"$cache/recording-tools.lock"
flock "$lock"

# LLDB 22 is only unpacked, and takes its system libraries from those of 19.
need_packages babeltrace2 libipt-dev linux-perf lldb-19 python3-venv util-linux
scripts/fetch-lldb-22 >/dev/null

if ! "$cache/perfetto/bin/python" -c 'import perfetto.protos.perfetto.trace.perfetto_trace_pb2' 2>/dev/null; then
    echo "Installing with pip into $cache/perfetto: perfetto protobuf" >&2
    /usr/bin/python3 -m venv --clear "$cache/perfetto"
    "$cache/perfetto/bin/pip" install --quiet perfetto protobuf
fi

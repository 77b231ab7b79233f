#!/usr/bin/env bash
# scripts/compare, scripts/soak and scripts/bench-* are links to this. It builds and fetches what the
# scenario of that name in tools/scenarios needs, and becomes it; --help describes each.
# SCENARIOS_BIN and SWITCHYARD_BIN name binaries to use in place of release builds.
set -euo pipefail

set -- "$(basename "$0")" "$@"
# Paths in the settings are relative to where the caller is.
caller=$PWD
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.."
root=$PWD
source scripts/lib/tools.sh
source scripts/lib/workspace.sh
cd "$caller"

# build NAME: prints the path of that release binary.
build() {
    cd "$root"
    use_build_cache
    cargo build --release --locked --workspace --bin "$1" >&2 || exit
    realpath "$CARGO_TARGET_DIR/release/$1"
}

[[ -z ${PEER:-} ]] || PEER=$(command -v "$PEER" || echo "$PEER")
scenarios=${SCENARIOS_BIN:-$(build scenarios)}
case " $* " in *" -h "* | *" --help "*) exec "$scenarios" "$@" ;; esac
# This also refuses bad settings, before the long build.
programs=$("$scenarios" "$@" --needs)
for program in $programs; do
    if [[ $program == kafka ]]; then need_kafka; else need "$program"; fi
done
SWITCHYARD_BIN=${SWITCHYARD_BIN:-$(build switchyard)}
mkdir -p "$cache"
export SWITCHYARD_BIN DATA_DIR=${DATA_DIR:-$cache} PATH
exec "$scenarios" "$@"

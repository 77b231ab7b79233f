# shellcheck shell=bash
# What the tests and the benchmarks share. Needs tools.sh; runs in the root of the clone.

# Builds outside the clone, so that a fresh clone does not compile every dependency again.
#
# Cargo gives a workspace's crates the same identity in every clone and compares only file
# times, so it could take another clone's build for this one's. When the clone changes, the
# workspace's own crates are therefore removed from the cache.
use_build_cache() {
    have cargo || die "cargo is not installed; Switchyard needs Rust and a C toolchain"
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-${cache:?}/target}
    local stamp=$CARGO_TARGET_DIR/switchyard-clone clone
    clone=$(pwd -P)
    if [[ -d $CARGO_TARGET_DIR && $(cat "$stamp" 2>/dev/null) != "$clone" ]]; then
        cargo clean --quiet --locked --workspace
        cargo clean --quiet --locked --workspace --release
    fi
    mkdir -p "$CARGO_TARGET_DIR"
    echo "$clone" >"$stamp"
}

services_are_ours=false

# Starts the services unless they are running, and exports their addresses.
acquire_services() {
    scripts/services status 2>/dev/null || services_are_ours=true
    scripts/services up
    local exports
    exports=$(scripts/services env)
    eval "$exports"
}

# Stops the services only if acquire_services started them.
release_services() {
    if $services_are_ours; then scripts/services down; fi
}

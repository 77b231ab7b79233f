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
    # Building OpenSSL takes longer than everything else together.
    if pkg-config --exists openssl 2>/dev/null; then
        export OPENSSL_NO_VENDOR=${OPENSSL_NO_VENDOR:-1}
    fi
    local stamp=$CARGO_TARGET_DIR/switchyard-clone clone
    clone=$(pwd -P)
    if [[ -d $CARGO_TARGET_DIR && $(cat "$stamp" 2>/dev/null) != "$clone" ]]; then
        cargo clean --quiet --locked --workspace
        cargo clean --quiet --locked --workspace --release
    fi
    mkdir -p "$CARGO_TARGET_DIR"
    echo "$clone" >"$stamp"
}

our_services=''

# acquire_services all|kafka: starts them unless they are running, and exports their addresses.
acquire_services() {
    scripts/services status kafka 2>/dev/null || our_services=$1
    scripts/services up "$1"
    local exports
    exports=$(scripts/services env "$1")
    eval "$exports"
}

# Stops the services only if acquire_services found Kafka stopped.
release_services() {
    if [[ -n $our_services ]]; then scripts/services down "$our_services"; fi
}

# shellcheck shell=bash
# The last release, for the upgrade test. Needs tools.sh and workspace.sh.

released_commit=52a93ce

# Exports SWITCHYARD_RELEASED_BIN, building it from git history the first time.
# Call it before use_build_cache: it borrows the cache, so that dependencies are built once.
use_released_binary() {
    export SWITCHYARD_RELEASED_BIN=${SWITCHYARD_RELEASED_BIN:-${cache:?}/released/$released_commit}
    [[ -x $SWITCHYARD_RELEASED_BIN ]] || locked "$cache/released.lock" build_released
}

build_released() {
    [[ ! -x $SWITCHYARD_RELEASED_BIN ]] || return 0
    git cat-file -e "$released_commit^{commit}" 2>/dev/null ||
        die "the upgrade test needs commit $released_commit; run git fetch --unshallow"
    say "building the last release, commit $released_commit"
    local source=$cache/released/source-$released_commit
    rm -rf "$source"
    mkdir -p "$source"
    git archive "$released_commit" | tar -x -C "$source"
    cd "$source" || return
    use_build_cache
    # The examples bring in the features that the tests build the dependencies with.
    cargo build --workspace --locked --bin switchyard --examples
    cp "$CARGO_TARGET_DIR/debug/switchyard" "$SWITCHYARD_RELEASED_BIN.partial"
    mv "$SWITCHYARD_RELEASED_BIN.partial" "$SWITCHYARD_RELEASED_BIN"
    rm -rf "$source"
}

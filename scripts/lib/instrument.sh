#!/usr/bin/env bash
# Wraps rustc so that our own crates, and no dependency, report coverage to libFuzzer.
exec "$@" -Cpasses=sancov-module -Cdebug-assertions -Coverflow-checks -Copt-level=1 \
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}

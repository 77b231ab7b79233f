//! A scenario is a test with an installation of its own.

use std::path::PathBuf;

use anyhow::Result;
use switchyard_testkit::process::{Backend, Installation, exclusive, shared};

/// Declares the test `NAME::embedded`, `NAME::kafka` or both for each scenario named.
/// With `, alone` after the back end, no other test runs beside them.
macro_rules! scenarios {
    ($on:ident: $($name:ident),+ $(,)?) => {
        $(mod $name { scenarios!(@on $on, false, $name); })+
    };
    ($on:ident, alone: $($name:ident),+ $(,)?) => {
        $(mod $name { scenarios!(@on $on, true, $name); })+
    };
    (@on both, $alone:literal, $name:ident) => {
        scenarios!(@on embedded, $alone, $name);
        scenarios!(@on kafka, $alone, $name);
    };
    (@on embedded, $alone:literal, $name:ident) => {
        scenarios!(@test embedded, Embedded, $alone, $name);
    };
    (@on kafka, $alone:literal, $name:ident) => {
        scenarios!(@test kafka, Kafka, $alone, $name);
    };
    (@test $test:ident, $backend:ident, $alone:literal, $name:ident) => {
        #[test]
        fn $test() {
            let backend = switchyard_testkit::process::Backend::$backend;
            crate::support::scenario::run(backend, $alone, super::$name);
        }
    };
}

/// Runs a scenario. It fails, showing the logs, on an error or if any process panicked.
pub(crate) fn run(
    backend: Backend,
    alone: bool,
    scenario: impl AsyncFnOnce(&Installation) -> Result<()>,
) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _whole_machine = alone.then(|| runtime.block_on(exclusive()));
    let _turn = (!alone).then(|| runtime.block_on(shared()));
    let installation = Installation::new(binary(), backend).unwrap();
    if let Err(error) = runtime.block_on(scenario(&installation)) {
        panic!("{error:#}\n{}", installation.log_excerpt(""));
    }
    let panics = installation.log_excerpt("panicked at");
    assert!(panics.is_empty(), "{panics}");
}

/// The binary under test. Its path is absolute, since processes run in folders of their own.
pub(crate) fn binary() -> PathBuf {
    let chosen = std::env::var_os("SWITCHYARD_BIN");
    std::path::absolute(chosen.unwrap_or_else(|| env!("CARGO_BIN_EXE_switchyard").into())).unwrap()
}

pub(crate) fn full_size() -> bool {
    std::env::var_os("FULL_SIZE").is_some_and(|value| value == "1")
}

/// A size that suits a debug build on two cores, or the `full` one if that is asked for.
pub(crate) fn scaled<T>(quick: T, full: T) -> T {
    if full_size() { full } else { quick }
}

//! A scenario is a test with an installation of its own.

use anyhow::Result;
use switchyard_conformance::process::{Backend, Installation, shared};

/// Declares the test `NAME::embedded`, `NAME::kafka` or both for each scenario named.
macro_rules! scenarios {
    (both: $($name:ident),+ $(,)?) => {
        $(mod $name {
            scenarios!(@test embedded, Embedded, $name);
            scenarios!(@test kafka, Kafka, $name);
        })+
    };
    (embedded: $($name:ident),+ $(,)?) => {
        $(mod $name { scenarios!(@test embedded, Embedded, $name); })+
    };
    (kafka: $($name:ident),+ $(,)?) => {
        $(mod $name { scenarios!(@test kafka, Kafka, $name); })+
    };
    (@test $test:ident, $backend:ident, $name:ident) => {
        #[test]
        fn $test() {
            crate::scenario::run(switchyard_conformance::process::Backend::$backend, super::$name);
        }
    };
}

/// Runs a scenario. It fails, showing the logs, on an error or if any process panicked.
pub(crate) fn run(backend: Backend, scenario: impl AsyncFnOnce(&Installation) -> Result<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _turn = runtime.block_on(shared());
    let installation = Installation::new(env!("CARGO_BIN_EXE_switchyard"), backend).unwrap();
    if let Err(error) = runtime.block_on(scenario(&installation)) {
        panic!("{error:#}\n{}", installation.log_excerpt(""));
    }
    let panics = installation.log_excerpt("panicked at");
    assert!(panics.is_empty(), "{panics}");
}

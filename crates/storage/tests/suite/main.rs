//! The storage contract, checked on both back ends, and what only the embedded log promises.

/// Makes a test on each back end of every `async fn(&mut Backend)` named.
macro_rules! on_both_back_ends {
    ($($scenario:ident),+ $(,)?) => {
        on_both_back_ends!(@on embedded: $($scenario)+);
        on_both_back_ends!(@on kafka: $($scenario)+);
    };
    (@on $kind:ident: $($scenario:ident)+) => {
        mod $kind {
            $(
                #[tokio::test]
                async fn $scenario() {
                    crate::backend::Backend::$kind().await.run(super::$scenario).await;
                }
            )+
        }
    };
}

mod backend;
mod checkpoints;
mod embedded_only;
mod journals;
mod ledger;
mod ledger_model;
mod logs;
mod ownership;
mod records;
mod support;

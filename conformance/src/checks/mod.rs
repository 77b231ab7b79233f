//! The registry of checks. Each is an `async fn(&Context) -> Result<()>` named for what it shows.

use serde_json::{Value, json};

use crate::{Check, Context, Document, Level, Profile, Requirement, Resource, Subscriber};

/// Lists a module's checks by profile.
macro_rules! register {
    ($($profile:ident: [$($name:ident),* $(,)?]),* $(,)?) => {
        pub(super) const CHECKS: &[$crate::Check] = &[$($($crate::Check {
            name: stringify!($name),
            profile: $crate::Profile::$profile,
            requirement: $crate::checks::requirement($crate::Profile::$profile, module_path!()),
            run: |context| Box::pin($name(context)),
        }),*),*];
    };
}

mod admission;
mod batches;
mod cursors;
mod dead_letters;
mod delivery;
mod destinations;
mod dialects;
mod filters;
mod formats;
mod ingress;
mod lifecycle;
mod refusals;
mod replies;
mod retries;
mod routes;
mod selectors;
mod specification;
mod status;

pub fn all() -> impl Iterator<Item = &'static Check> {
    let beyond = [
        lifecycle::CHECKS,
        replies::CHECKS,
        retries::CHECKS,
        dead_letters::CHECKS,
        status::CHECKS,
        cursors::CHECKS,
        batches::CHECKS,
        delivery::CHECKS,
        destinations::CHECKS,
        filters::CHECKS,
        dialects::CHECKS,
        selectors::CHECKS,
        routes::CHECKS,
        formats::CHECKS,
        ingress::CHECKS,
        refusals::CHECKS,
        admission::CHECKS,
    ];
    specification::all().chain(beyond.into_iter().flatten())
}

/// No document states these: each binds whoever asks for its profile, under its module's name.
const fn requirement(profile: Profile, module: &'static str) -> Requirement {
    let document = match profile {
        Profile::Extensions => Document::Switchyard,
        _ => Document::Knative,
    };
    let (_, section) = module.split_at(module_path!().len() + "::".len());
    Requirement { level: Level::Must, document, section, summary: "" }
}

fn trigger_to(cx: &Context, destination: Value) -> Resource {
    cx.trigger("by-ref", "").spec("subscriber", destination)
}

/// A policy of quick retries and then a dead-letter sink. An event's arrival at the sink proves
/// that no further attempt will come.
fn retry_then_sink(retries: u32, sink: &Subscriber) -> Value {
    json!({
        "retry": retries,
        "backoffPolicy": "linear",
        "backoffDelay": "PT0.02S",
        "deadLetterSink": { "uri": sink.url },
    })
}

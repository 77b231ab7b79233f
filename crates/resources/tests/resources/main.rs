//! The crate as its users see it.

mod admission;
mod crds;
mod filters;
mod kafka;
mod manifests;
mod pings;
mod policies;
mod values;

use serde_json::{Value, json};
use switchyard_resources::API_VERSION;

fn broker() -> Value {
    json!({
        "apiVersion": API_VERSION, "kind": "Broker",
        "metadata": {"name": "orders", "namespace": "shop"},
    })
}

fn trigger() -> Value {
    json!({
        "apiVersion": API_VERSION, "kind": "Trigger",
        "metadata": {"name": "billing", "namespace": "shop"},
        "spec": {"broker": "orders", "subscriber": {"uri": "http://billing.test/"}},
    })
}

/// Sets the field at a path of keys joined by spaces.
fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split(' ').fold(&mut object, |parent, key| &mut parent[key]) = value;
    object
}

/// A small value of any type, with strings that YAML and the validators find hard.
fn arbitrary(random: &mut fastrand::Rng, depth: usize) -> Value {
    const WORDS: [&str; 24] = [
        "",
        "a",
        "no",
        "null",
        "1.10",
        "007",
        "a: b",
        "a #b",
        "- ",
        " ",
        "<<",
        "\n",
        "\t",
        "\"",
        "\\",
        "\u{1b}",
        "\u{85}",
        "é",
        "😀",
        "PT",
        "9",
        "/",
        "http://a/",
        "switchyard.dev",
    ];
    let text = |random: &mut fastrand::Rng| -> String {
        (0..random.usize(..3)).map(|_| WORDS[random.usize(..WORDS.len())]).collect()
    };
    match random.usize(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => random.bool().into(),
        2 => (random.i64(..) >> random.u32(..64)).into(),
        3 | 4 => text(random).into(),
        5 => (0..random.usize(..3)).map(|_| arbitrary(random, depth - 1)).collect(),
        _ => (0..random.usize(..3)).map(|_| (text(random), arbitrary(random, depth - 1))).collect(),
    }
}

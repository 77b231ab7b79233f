//! What `scripts/services env` says about the running Kafka.

use anyhow::{Context, Result};

pub fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| {
        format!(
            "{name} is not set: run `scripts/services up` and `eval \"$(scripts/services env)\"`"
        )
    })
}

/// A key, certificate or password for the secured listeners.
pub fn secret_file(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(format!("{}/{name}", variable("KAFKA_SECRETS")?))?)
}

/// That of the user alice.
pub fn password() -> Result<String> {
    secret_file("alice.password")
}

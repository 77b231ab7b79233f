//! What a search for the highest rate tried, and what it found.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Search {
    pub sustained_rate: Option<u64>,
    pub max_p99_millis: f64,
    pub trials: Vec<Trial>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub rate: u64,
    pub events_per_second: f64,
    pub p99_millis: Option<f64>,
    pub failure: Option<String>,
}

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Trial       {} events/s", self.rate)?;
        if let Some(p99) = self.p99_millis {
            write!(out, ", p99 {p99:.2} ms")?;
        }
        write!(out, ": {}", self.failure.as_deref().unwrap_or("sustained"))
    }
}

impl fmt::Display for Search {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.trials.iter().try_for_each(|trial| writeln!(out, "{trial}"))?;
        let limit = self.max_p99_millis;
        match self.sustained_rate {
            Some(rate) => write!(out, "Sustained   {rate} events/s with a p99 within {limit} ms"),
            None => write!(out, "Sustained   no rate"),
        }
    }
}

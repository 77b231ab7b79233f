//! Event ids that tell one run's events from any others that the Broker holds.

pub(crate) struct Ids {
    prefix: String,
}

impl Ids {
    pub(crate) fn new() -> Self {
        Self { prefix: format!("{:016x}-", fastrand::u64(..)) }
    }

    pub(crate) fn of(&self, number: u64) -> String {
        format!("{}{number}", self.prefix)
    }

    pub(crate) fn number_of(&self, id: &str) -> Option<u64> {
        id.strip_prefix(&self.prefix)?.parse().ok()
    }
}

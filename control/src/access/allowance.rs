//! Bounds on what callers hold at one time, so that none can use up the others' room.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::error::ApiError;

pub struct Allowance {
    /// What is counted, in the plural.
    what: &'static str,
    each: usize,
    total: usize,
    used: Mutex<Used>,
}

struct Used {
    total: usize,
    by_subject: BTreeMap<String, usize>,
}

/// Given back when dropped.
pub struct Held {
    allowance: &'static Allowance,
    subject: Option<String>,
    amount: usize,
}

impl Allowance {
    pub const fn new(what: &'static str, each: usize, total: usize) -> Self {
        let used = Mutex::new(Used { total: 0, by_subject: BTreeMap::new() });
        Self { what, each, total, used }
    }

    /// Callers with no subject cannot be told apart, so only the total binds them.
    pub(super) fn take(
        &'static self,
        subject: Option<&str>,
        amount: usize,
    ) -> Result<Held, ApiError> {
        let refuse = |who, limit| {
            let message = format!("{who} may have {limit} {} at a time; try again", self.what);
            Err(ApiError::new(429, "TooManyRequests", message))
        };
        let mut used = self.used.lock();
        if used.total.saturating_add(amount) > self.total {
            return refuse("all callers together", self.total);
        }
        if let Some(subject) = subject.filter(|_| amount > 0) {
            let own = used.by_subject.get(subject).unwrap_or(&0) + amount;
            if own > self.each {
                return refuse("one caller", self.each);
            }
            used.by_subject.insert(subject.to_owned(), own);
        }
        used.total += amount;
        Ok(Held { allowance: self, subject: subject.map(str::to_owned), amount })
    }
}

impl Held {
    /// Keeps the hold until `body` has been sent or abandoned.
    pub fn until_sent(self, body: axum::body::Body) -> axum::body::Body {
        axum::body::Body::new(http_body_util::BodyExt::map_err(body, move |error| {
            let _held = &self;
            error
        }))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut used = self.allowance.used.lock();
        used.total -= self.amount;
        if let Some(subject) = &self.subject
            && let Some(own) = used.by_subject.get_mut(subject)
        {
            *own -= self.amount;
            if *own == 0 {
                used.by_subject.remove(subject);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_at_its_bound_leaves_room_for_others() {
        static SEATS: Allowance = Allowance::new("seats", 2, 3);
        let refusal = |subject| SEATS.take(subject, 1).err().unwrap().message;
        let first = SEATS.take(Some("ann"), 2).unwrap();
        assert!(refusal(Some("ann")).contains("one caller may have 2 seats"));
        let second = SEATS.take(Some("bob"), 1).unwrap();
        assert!(refusal(None).contains("together may have 3 seats"));
        drop((first, second));
        assert!(SEATS.used.lock().by_subject.is_empty());
        assert!(SEATS.take(None, 3).is_ok());
    }
}

//! Which letters a listing, a redrive or a purge is about.

use std::ops::Range;
use std::sync::Arc;

use switchyard_filter::{Candidate, FilterInput, Matcher};
use switchyard_model::{Offset, Revision, Rule, RuleVersion, TriggerRoute};
use switchyard_resources::Filter;

use super::TriggerName;
use super::letter::Letter;

/// A letter must pass all that is given. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub trigger: Option<TriggerName>,
    /// The event's.
    pub id: Option<String>,
    pub status: Option<u16>,
    pub since: Option<u64>,
    pub until: Option<u64>,
    /// In the store.
    pub offsets: Option<Range<Offset>>,
    /// As in a Trigger's `spec.filters`.
    pub filters: Vec<Filter>,
}

/// The part of a selection for which a letter must be read.
pub(super) struct LetterFilter {
    selection: Selection,
    matcher: Matcher,
}

impl LetterFilter {
    /// `None` if every letter would pass.
    pub(super) fn of(selection: Selection) -> Option<Self> {
        let Selection { id, status, since, until, filters, .. } = &selection;
        if id.is_none() && status.is_none() && since.or(*until).is_none() && filters.is_empty() {
            return None;
        }
        let rule = Rule { filters: filters.clone(), ..Rule::default() };
        let rules = vec![RuleVersion { rule, ..RuleVersion::default() }];
        let route = Arc::new(TriggerRoute { rules, ..TriggerRoute::default() });
        let mut matcher = Matcher::default();
        matcher.insert(0, switchyard_filter::CompiledTrigger::compile(&route));
        Some(Self { selection, matcher })
    }

    pub(super) fn passes(&self, letter: &Letter) -> bool {
        let Selection { id, status, since, until, filters, .. } = &self.selection;
        let subject = || {
            let event = letter.event.clone();
            FilterInput::new(Arc::new(Candidate { partition: 0, offset: 0, event }))
        };
        id.as_deref().is_none_or(|id| letter.event.attribute("id") == Some(id))
            && status.is_none_or(|status| letter.status() == Some(status))
            && since.is_none_or(|since| letter.timestamp >= since)
            && until.is_none_or(|until| letter.timestamp < until)
            && (filters.is_empty() || self.matcher.selects(0, &subject(), Revision::MAX))
    }
}

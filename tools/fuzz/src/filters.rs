//! The filter dialects. An input is a filter's text, then a line with the event's `subject` and data.

use std::sync::Arc;

use switchyard_event::EventBuilder;
use switchyard_filter::{Candidate, CompiledTrigger, FilterInput, MatchResult, Matcher, check};
use switchyard_model::{Rule, RuleVersion, TriggerRoute};
use switchyard_resources::{AttributeTests, Filter};

pub(crate) fn cesql(input: &[u8]) {
    match_with(input, |text| Filter::Cesql(text.into()));
}

pub(crate) fn cel(input: &[u8]) {
    match_with(input, |text| Filter::Cel(text.into()));
}

pub(crate) fn pattern(input: &[u8]) {
    let on_subject = |text: &str| AttributeTests::from_iter([("subject".into(), text.into())]);
    match_with(input, |text| Filter::Glob(on_subject(text)));
    match_with(input, |text| Filter::Regex(on_subject(text)));
}

/// The index must find exactly what evaluating the filter selects.
fn match_with(input: &[u8], dialect: impl Fn(&str) -> Filter) {
    let Ok(input) = str::from_utf8(input) else { return };
    let (text, value) = input.split_once('\n').unwrap_or((input, ""));
    let filter = dialect(text);
    if check(&filter).is_err() {
        return;
    }
    let rule = Rule { filters: vec![filter], ..Rule::default() };
    let rules = vec![RuleVersion { rule, ..RuleVersion::default() }];
    let mut matcher = Matcher::default();
    matcher.insert(
        0,
        CompiledTrigger::compile(&Arc::new(TriggerRoute { rules, ..Default::default() })),
    );

    let mut event = EventBuilder::default();
    event.attribute("type", "order.paid").attribute("count", "7").attribute("subject", value);
    let event = event.data(Some(value.to_owned().into())).build();
    let subject = FilterInput::new(Arc::new(Candidate::new(&event, 0, 0)));
    let mut found = MatchResult::default();
    matcher.find(&subject, &mut found);
    assert_eq!(found.slots == [0], matcher.selects(0, &subject, 0));
}

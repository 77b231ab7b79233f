use std::collections::BTreeMap;

use switchyard_model::Revision;
use switchyard_resources::Filter;

use super::find;
use super::naive::{Naive, Triggers, winners};
use super::random::Random;
use crate::{CompiledTrigger, FilterInput, Matcher, check, explain};

const SEEDS: u64 = 60;
const ROUNDS: usize = 3;
const EVENTS_PER_ROUND: usize = 20;

#[derive(Default)]
struct Trial {
    naive: Naive,
    matcher: Matcher,
    triggers: Triggers,
    /// How often each thing happened, to show that the test reached it.
    seen: BTreeMap<String, usize>,
}

impl Trial {
    fn change(&mut self, random: &mut Random, slots: usize) {
        let slot = random.0.usize(..slots);
        if random.0.u8(..5) == 0 {
            self.triggers.remove(&slot);
            return self.matcher.remove(slot);
        }
        let trigger = random.trigger(slot.to_string(), slots < 10);
        for filter in trigger.rules.iter().flat_map(|version| &version.rule.filters) {
            assert_eq!(check(filter), Ok(()), "{filter:?}");
        }
        self.matcher.insert(slot, CompiledTrigger::compile(&trigger));
        self.triggers.insert(slot, trigger);
    }

    fn compare(&mut self, input: &FilterInput, as_of: Revision, with_explain: bool, seed: u64) {
        let matching = self.naive.matching(&self.triggers, input, Revision::MAX);
        let expected = winners(&self.triggers, &matching);
        let found = find(&self.matcher, input);
        assert_eq!(found.slots, expected, "seed {seed}");
        assert!(found.errors.iter().all(|(slot, _)| !expected.contains(slot)), "seed {seed}");

        let earlier = winners(&self.triggers, &self.naive.matching(&self.triggers, input, as_of));
        for (as_of, expected) in [(Revision::MAX, &expected), (as_of, &earlier)] {
            let slots = self.triggers.keys().copied();
            let selected = slots.filter(|slot| self.matcher.selects(*slot, input, as_of));
            assert_eq!(&selected.collect::<Vec<_>>(), expected, "seed {seed}");
        }
        if with_explain {
            let routes: Vec<_> = self.triggers.values().cloned().collect();
            let matched = explain(&routes, input).into_iter().filter(|one| one.matched);
            let slots: Vec<usize> = matched.map(|one| one.trigger.parse().unwrap()).collect();
            assert_eq!(slots, expected, "seed {seed}");
        }

        let mut count = |what: &str, times| *self.seen.entry(what.into()).or_default() += times;
        count("error", found.errors.len());
        count("miss", self.triggers.len() - matching.len());
        for (slot, claim) in matching {
            let trigger = &self.triggers[&slot];
            if expected.contains(&slot) {
                count("Broker fallback", usize::from(claim.fallback && claim.route.is_none()));
                count("route fallback", usize::from(claim.fallback && claim.route.is_some()));
            } else if !trigger.deleted {
                count("claimed", 1);
                let rivals = self.triggers.keys().copied().filter(|rival| *rival != slot);
                assert!(self.matcher.yielding_to(rivals).contains(&slot), "seed {seed}");
            }
            let own = trigger.rules.iter().find(|version| std::ptr::eq(&version.rule.claim, claim));
            own.unwrap().rule.filters.iter().for_each(|filter| count(&dialect(filter), 1));
        }
    }
}

fn dialect(filter: &Filter) -> String {
    format!("{filter:?}").chars().take_while(char::is_ascii_alphabetic).collect()
}

#[test]
fn the_index_agrees_with_naive_evaluation() {
    let mut trial = Trial::default();
    for seed in 0..SEEDS {
        let mut random = Random(fastrand::Rng::with_seed(seed));
        // Only among few Triggers does a fallback win, and only many make the index wide.
        let slots = if seed < 2 { 200 } else { [2, 3, 4, 4, 8, 20][seed as usize % 6] };
        for _ in 0..ROUNDS {
            (0..slots / 2 + 2).for_each(|_| trial.change(&mut random, slots));
            for number in 0..EVENTS_PER_ROUND {
                let with_explain = number == 0 || slots < 5 && number < 5;
                trial.compare(&random.event(), random.0.u64(..4), with_explain, seed);
            }
        }
        std::mem::take(&mut trial.triggers).into_keys().for_each(|slot| trial.matcher.remove(slot));
        assert!(trial.matcher.holds_nothing(), "seed {seed}");
    }
    println!("{:?}", trial.seen);
    assert_eq!(trial.seen.len(), 16, "11 dialects and 5 outcomes");
    assert!(trial.seen.values().all(|times| *times >= 50), "{:?}", trial.seen);
}

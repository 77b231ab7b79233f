//! When an old version of a Trigger's filter is no longer needed.

use std::collections::BTreeMap;

use bytes::Bytes;
use switchyard_model::progress::Progress;
use switchyard_model::{Offset, Revision, RuleVersion, may_be_same_log};

/// Beyond this a filter edit waits, since forgetting a version would change a backlog.
pub(super) const MAX_RULE_VERSIONS: usize = 64;

/// How far back one partition may still be matched.
struct Reach {
    first_retained: Offset,
    /// The owner's revision, and the lowest offset it may match again.
    owner: Option<(Revision, Offset)>,
}

pub(super) struct Horizon(Vec<Reach>);

impl Horizon {
    pub(super) fn new(
        incarnation: &str,
        firsts: &[Offset],
        checkpoints: &BTreeMap<u32, Bytes>,
    ) -> Self {
        let reach = |(&first_retained, partition): (&Offset, u32)| Reach {
            first_retained,
            owner: (checkpoints.get(&partition).and_then(|bytes| Progress::decode(bytes)))
                .filter(|progress| may_be_same_log(&progress.incarnation, incarnation))
                .map(|progress| (progress.revision, progress.rematch_from)),
        };
        Self(firsts.iter().zip(0..).map(reach).collect())
    }

    /// How many of the oldest versions can go.
    pub(super) fn obsolete(&self, rules: &[RuleVersion]) -> usize {
        rules.iter().skip(1).take_while(|successor| self.has_passed(successor)).count()
    }

    fn has_passed(&self, version: &RuleVersion) -> bool {
        version.from.len() <= self.0.len()
            && self.0.iter().zip(0..).all(|(reach, partition)| {
                let start = version.start(partition);
                // An owner that has not heard of it will compare it with the version before.
                let heard = reach.owner.is_none_or(|(revision, _)| revision >= version.revision);
                let rematch_from = reach.owner.map_or(0, |(_, from)| from);
                heard && reach.first_retained.max(rematch_from) >= start
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_goes_once_every_partition_is_past_its_successor() {
        let version = |revision, from| RuleVersion { revision, from, ..Default::default() };
        let rules = [version(1, vec![0, 0]), version(5, vec![10, 20]), version(9, vec![30, 20])];
        let obsolete = |first: (Offset, _), second: (Offset, _)| {
            let reach = |(first_retained, owner)| Reach { first_retained, owner };
            Horizon(vec![reach(first), reach(second)]).obsolete(&rules)
        };
        assert_eq!(obsolete((0, Some((9, 30))), (0, None)), 0);
        assert_eq!(obsolete((0, Some((9, 30))), (0, Some((4, 20)))), 0);
        assert_eq!(obsolete((0, Some((9, 30))), (20, Some((4, 25)))), 0);
        assert_eq!(obsolete((0, Some((9, 29))), (0, Some((9, 20)))), 1);
        assert_eq!(obsolete((0, Some((9, 30))), (20, None)), 2);
    }
}

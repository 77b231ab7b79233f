//! The pattern of a `matches` call, and what running it may cost.

use regex_syntax::hir::{Hir, HirKind};

use crate::SyntaxError;
use crate::pattern::Pattern;

/// At worst a search tries every position of the pattern on every byte of the text.
const TRIES_PER_STEP: usize = 16;

#[derive(Debug)]
pub(super) struct Search {
    pub pattern: Pattern,
    positions: usize,
}

impl Search {
    pub(super) fn compile(source: &str) -> Result<Self, SyntaxError> {
        let pattern = Pattern::regex(source)?;
        let positions = regex_syntax::parse(source).map_or(source.len(), |tree| positions(&tree));
        Ok(Self { pattern, positions })
    }

    pub(super) fn steps(&self, text: &str) -> usize {
        (text.len() + 1).saturating_mul(self.positions) / TRIES_PER_STEP
    }
}

/// The size of a pattern with its repetitions written out.
fn positions(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => positions(&group.sub),
        HirKind::Repetition(repetition) => {
            let times = repetition.max.unwrap_or(repetition.min).max(1) as usize;
            positions(&repetition.sub).saturating_add(1).saturating_mul(times)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(positions).fold(0, usize::saturating_add)
        }
    }
}

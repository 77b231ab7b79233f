//! Consumer groups: being a member, and asking about a group from outside.

pub(crate) mod member;
pub(crate) mod offsets;

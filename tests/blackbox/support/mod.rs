//! What the tests of several features share.

pub(crate) mod fleet;
pub(crate) mod load;
#[macro_use]
pub(crate) mod scenario;
pub(crate) mod wire;

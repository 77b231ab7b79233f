//! The admin port: who may use it, and the commands that find, replay and redrive events.

pub(crate) mod access;
mod explain;
mod inspect;
pub(crate) mod moves;
mod redrive;

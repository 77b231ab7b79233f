//! The installation's own topics and disk are not as it left them.

mod disk;
mod ledgers;
mod settings;

//! The codecs, through their public functions.

mod attributes;
mod binary;
mod kafka;
mod oracle;
mod properties;
mod structured;
mod support;

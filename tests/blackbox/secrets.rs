//! Secrets appear only where their owner put them.

//! An event that can never succeed becomes a dead letter.

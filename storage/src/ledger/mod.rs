//! A replicated map on a journal.

//! A log is deleted only because someone meant it.

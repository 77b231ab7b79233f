mod cursors;
mod pacing;
mod rig;

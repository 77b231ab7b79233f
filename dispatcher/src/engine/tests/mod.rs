mod cursors;
mod moves;
mod pacing;
mod rig;

mod cursors;
mod cuts;
mod moves;
mod pacing;
mod rig;

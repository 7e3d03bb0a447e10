//! What a guest in somebody else's process needs from Linux.

pub mod images;
pub mod memory;
pub mod process;
pub mod signal;
pub mod thread;

//! Lets one process at a time claim or release a GPU's counters.
//!
//! CUPTI refuses cleanly while another process has them. But when two claim or release at once,
//! 12.6 can refuse every later start, or fault a context.

use std::path::Path;
use std::time::Duration;

use crate::cuda::Driver;
use crate::os::lock::FileLock;

/// Several times what a claim takes.
const PATIENCE: Duration = Duration::from_secs(1);

/// Without the lock we go on, as other tools do not take it either.
pub fn wait_for_turn(device: usize) -> Option<FileLock> {
    let address = &Driver::get().ok()?.gpus[device].pci_address;
    // Every user can open it, and all see the same one.
    let folder = Path::new("/sys/bus/pci/devices").join(address);
    FileLock::take_within(PATIENCE, &folder)
        .inspect_err(|cause| log::debug!("GPU {device}: no lock on {}: {cause}", folder.display()))
        .ok()
}

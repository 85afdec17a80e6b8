//! Keeps the allocator's spare pages from taking the process past `memory`.
//!
//! mimalloc keeps free pages for seconds and in huge pages, which spares page faults. Under heavy churn they outgrow
//! what is in use, so near the limit they go back to the system at once.

use std::ffi::c_long;

use mimalloc::sys::{mi_option_arena_purge_min_size, mi_option_purge_delay};
use parking_lot::Mutex;

/// The process is crowded from the first of these shares of `memory` on, until it falls below the second.
const CROWDED: (f64, f64) = (0.6, 0.4);
const TOO_CLOSE: f64 = 0.8;
const SMALLEST_PURGE_KIB: c_long = 64;

/// The usual delay before free pages are given back, while it is suspended.
static SUSPENDED_DELAY: Mutex<Option<c_long>> = Mutex::new(None);

/// Sets the allocator for what is left of `memory`, and tells by how many bytes the process is too close to it.
pub fn excess_over(memory: usize) -> usize {
    let Some(resident) = resident_bytes() else { return 0 };
    let (share, mut suspended) = (resident as f64 / memory as f64, SUSPENDED_DELAY.lock());
    if share > CROWDED.0 && suspended.is_none() {
        *suspended = Some(mimalloc::option_get(mi_option_purge_delay));
        // The kernel would fill the holes in a huge page again.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        mimalloc::option_set(mi_option_arena_purge_min_size, SMALLEST_PURGE_KIB);
        mimalloc::collect(true);
        mimalloc::option_set(mi_option_purge_delay, 0);
    } else if let Some(delay) = suspended.take_if(|_| share < CROWDED.1) {
        mimalloc::option_set(mi_option_purge_delay, delay);
    }
    resident.saturating_sub((TOO_CLOSE * memory as f64) as usize)
}

fn resident_bytes() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

//! Keeps the allocator's spare pages from taking the process past `memory`.

/// With more of `memory` than this resident, free pages go back to the system.
const CROWDED: f64 = 0.7;

/// mimalloc keeps free pages for seconds, which spares page faults. Under heavy churn they outgrow what is in use.
pub fn keep_within(memory: usize) {
    if resident_bytes().is_some_and(|resident| resident as f64 > CROWDED * memory as f64) {
        mimalloc::collect(true);
    }
}

fn resident_bytes() -> Option<usize> {
    let pages: usize = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}

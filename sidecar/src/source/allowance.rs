//! How long a run may wait for the store. Past that, forwarding is quicker.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use crate::model::{Reason, Result};


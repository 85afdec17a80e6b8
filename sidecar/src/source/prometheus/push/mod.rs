//! Remote write. Pushed samples wait in an inbox, and reach a feed's head once the store has confirmed them.

mod decode;
mod inbox;
mod metric;
mod room;
mod tally;
mod tap;

use std::time::Duration;

use http::HeaderMap;

pub use self::decode::{Received, Version};
pub use self::inbox::{Inbox, LARGEST_INFLATED, Refusal};
pub(super) use self::tap::Tap;
use super::Identity;
use super::line::{Instance, Line};

/// Whether pushes serve a caller whose store is `instance`, and if so how long they may go unconfirmed.
///
/// They come from the store that Transom's own identity reaches. Another caller's headers may lead to another store,
/// or to rights that can shrink at any time, so it never takes the sender's word.
pub(super) async fn lag_for(line: &Line, instance: Option<Instance>) -> Option<Duration> {
    let inbox = line.prometheus.inbox.as_ref()?;
    let own = line.prometheus.upstream.caller(&HeaderMap::new(), "", Identity::CertificateAndCredentials);
    if own.scope == line.caller.scope {
        return Some(inbox.lag);
    }
    let (sender, _) = Line::new(line.prometheus.clone(), own).instance(true).await.ok()??;
    (Some(sender) == instance).then_some(Duration::ZERO)
}

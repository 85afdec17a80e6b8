//! Panes of tables as bytes, so that a source can keep them beyond the process.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Held, Weigh};

/// Writes and reads one kind of pane. The bytes are stored, so a change to them needs a new kind of item in the source.
pub trait Codec<P>: Send + Sync + 'static {
    fn encode(&self, pane: &P) -> Option<Vec<u8>>;

    fn decode(&self, bytes: &[u8]) -> Option<P>;
}

/// For a pane that is plain data.
pub struct Derived;

impl<P: Serialize + DeserializeOwned> Codec<P> for Derived {
    fn encode(&self, pane: &P) -> Option<Vec<u8>> {
        postcard::to_stdvec(pane).ok()
    }

    fn decode(&self, bytes: &[u8]) -> Option<P> {
        postcard::from_bytes(bytes).ok()
    }
}

/// A pane that was read back. It stands under the pane's key until a run that knows its kind decodes it.
pub struct Encoded(pub Vec<u8>);

impl Weigh for Encoded {
    fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// The means to encode a pane for as long as it is resident.
#[derive(Clone)]
pub struct Lasting {
    pub bytes: usize,
    pub is_encoded: bool,
    pane: std::sync::Weak<dyn Send + Sync>,
    encode: Arc<dyn Fn() -> Option<Vec<u8>> + Send + Sync>,
}

impl Lasting {
    pub fn new<P: Weigh>(pane: &Arc<Held<P>>, encode: impl Fn(&P) -> Option<Vec<u8>> + Send + Sync + 'static) -> Self {
        let (bytes, pane) = (pane.bytes(), Arc::downgrade(pane));
        Self { bytes, is_encoded: false, pane: pane.clone(), encode: Arc::new(move || encode(&*pane.upgrade()?)) }
    }

    pub fn of_encoded(pane: &Arc<Held<Encoded>>) -> Self {
        Self { is_encoded: true, ..Self::new(pane, |pane| Some(pane.0.clone())) }
    }

    pub fn is_resident(&self) -> bool {
        self.pane.strong_count() > 0
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        (self.encode)()
    }
}

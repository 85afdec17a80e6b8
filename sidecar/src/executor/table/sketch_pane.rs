//! The sketches of some groups in one slice of time.

use transom_plugin_api::host::{Family, Sketches};

use crate::panes::{Codec, Weigh};

/// One state for each group.
pub struct SketchPane {
    pub groups: Vec<u32>,
    pub states: Sketches,
    /// How many values each state has taken.
    pub counts: Vec<u64>,
    /// For a family that keeps no keys, the ascending set of those that it was given.
    pub keys: Vec<u32>,
}

impl Weigh for SketchPane {
    fn bytes(&self) -> usize {
        self.states.bytes() + 12 * self.groups.len() + size_of_val(&*self.keys)
    }
}

/// The states come last, as the family encodes them.
impl Codec<SketchPane> for Family {
    fn encode(&self, SketchPane { groups, states, counts, keys }: &SketchPane) -> Option<Vec<u8>> {
        Some([postcard::to_stdvec(&(groups, counts, keys)).ok()?, self.encode(states).ok()?].concat())
    }

    fn decode(&self, bytes: &[u8]) -> Option<SketchPane> {
        let ((groups, counts, keys), states) = postcard::take_from_bytes(bytes).ok()?;
        let pane = SketchPane { groups, states: self.decode(states).ok()?, counts, keys };
        ([pane.counts.len(), pane.states.len()] == [pane.groups.len(); 2]).then_some(pane)
    }
}

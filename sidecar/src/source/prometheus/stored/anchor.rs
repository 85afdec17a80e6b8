//! Checks the last hour without reading it.
//!
//! Out-of-order samples aside, the store takes a sample only after the last of its series. So once a series is seen to
//! have a sample from some time on, its samples before that time are final. That leaves the few series that had ended
//! or were unknown: the store lists its series, and only those are read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use serde::Deserialize;

use super::super::feed::{Feed, Pane};
use super::super::head::Head;
use super::super::session::{failed, unreached};
use super::super::{Connection, Signals};
use super::Keeper;
use crate::model::{LabelsBuilder, Millis, Reason, Result, Selector, Slice, Time};
use crate::panes::SeriesId;
use crate::source::Allowance;

const ANCHORS_KEPT: usize = 7;
/// So many anchors are taken in each `recheck`.
const ANCHORS_PER_RECHECK: u32 = 4;
/// With more than one in so many series to read, and more than so many, the tiles are read whole.
const MOST_SUSPECTS: (usize, usize) = (4, 100);
/// The samples that an anchor was made from lie this close to its time.
const LISTED_BEYOND: Millis = 600_000;
const LISTING_TIMEOUT: Duration = Duration::from_secs(10);
/// What a list of series takes while it is read, for each byte of it.
const LISTED_BYTES: usize = 3;

/// Series that were seen to have a sample from some time on.
pub struct Anchor {
    pub from: Time,
    /// Sorted fingerprints.
    pub series: Vec<u64>,
    /// From before their samples were read.
    pub signals: Arc<Signals>,
}

pub struct Suspects {
    ids: Vec<SeriesId>,
    /// Missing if there are none.
    samples: Option<Pane>,
}

impl Suspects {
    /// Whether these panes have all that the store has of them.
    pub fn are_complete_in(&self, panes: &[Pane]) -> bool {
        let Some(fresh) = &self.samples else { return true };
        let agrees = |id: SeriesId, stored: &Pane| {
            let slice = stored.slice.intersection(fresh.slice);
            // No answer reads the samples of a series that is foreign.
            stored.foreign.binary_search(&id).is_ok()
                || fresh.foreign.binary_search(&id).is_err()
                    && fresh.samples_of(id, slice) == stored.samples_of(id, slice)
        };
        self.ids.iter().all(|&id| panes.iter().all(|stored| agrees(id, stored)))
    }
}

impl Keeper {
    /// Tiles that are read from `seen` on have all that the anchor's series will ever have before its time.
    pub(super) fn note_anchor(&self, anchor: Arc<Anchor>, seen: Instant) {
        let anchors = &mut self.notes.lock().anchors;
        anchors.drain(..anchors.len().saturating_sub(ANCHORS_KEPT));
        anchors.push_back((anchor, seen));
    }
}

impl Feed {
    /// Notes these series, whose samples from `from` on were read after `read`.
    pub fn anchor(&self, from: Time, ids: impl Iterator<Item = SeriesId>, read: Instant) {
        let Some(keeper) = &self.keeper else { return };
        let Some(signals) = keeper.notes.lock().reading_before(read) else { return };
        let mut series: Vec<_> = self.loader.with_labels(|all| ids.map(|id| all[id as usize].fingerprint()).collect());
        series.sort_unstable();
        series.shrink_to_fit();
        keeper.note_anchor(Anchor { from, series, signals }.into(), Instant::now());
    }

    /// The tail does not count, since a sample that was pushed to Transom may not be in the store.
    pub(super) fn anchor_at(&self, keeper: &Keeper, head: &Head) {
        let every = self.loader.session.prometheus().recheck / ANCHORS_PER_RECHECK;
        let from = self.loader.density().lately(head.settled().end);
        if from >= head.settled().start
            && keeper.notes.lock().anchors.back().is_none_or(|last| last.1.elapsed() >= every)
        {
            self.anchor(from, head.panes[0].reaching(from), head.verified());
        }
    }

    /// What the store has in `doubted` of the series that are not the anchor's. Nothing if they are many. Blocks.
    pub(super) fn read_suspects(
        &self,
        anchor: &Anchor,
        doubted: Slice,
        until: Option<Instant>,
    ) -> Result<Option<Suspects>> {
        let Some(ids) = self.suspects(anchor, doubted, until)? else { return Ok(None) };
        let read = || self.loader.load(&[doubted], Some(&ids), &Allowance { gives_up: until, ..Default::default() });
        let samples = if ids.is_empty() { None } else { Some(read()?.pop().ok_or(Reason::Internal)?) };
        Ok(Some(Suspects { ids, samples }))
    }

    /// The ascending series that may have samples in `doubted` and are not the anchor's. Nothing if they are many.
    /// Refused if one of the anchor's is hidden: nothing was deleted, so a gateway now shows the caller less.
    fn suspects(&self, anchor: &Anchor, doubted: Slice, until: Option<Instant>) -> Result<Option<Vec<SeriesId>>> {
        #[derive(Deserialize)]
        struct Listing<'a> {
            #[serde(borrow)]
            data: Vec<&'a serde_json::value::RawValue>,
            #[serde(default)]
            warnings: Vec<serde::de::IgnoredAny>,
        }
        let session = &self.loader.session;
        let seconds = |time: Time| time.div_euclid(1000).to_string();
        let (selector, start, end) =
            (as_text(&self.loader.selector), seconds(doubted.start), seconds(anchor.from + LISTED_BEYOND));
        let request = session.post_form("/api/v1/series", [("match[]", &*selector), ("start", &start), ("end", &end)]);
        let patience = until.map_or(LISTING_TIMEOUT, |until| until.saturating_duration_since(Instant::now()));
        let (mut body, mut room) = (Vec::new(), self.store().reserve(0)?);
        session.prometheus().runtime.block_on(async {
            let mut reply = request.timeout(patience).send().await.map_err(unreached)?;
            (reply.status() == StatusCode::OK).then_some(()).ok_or_else(|| failed(reply.status()))?;
            while let Some(bytes) = reply.chunk().await.map_err(unreached)? {
                room.grow_to(LISTED_BYTES * (body.len() + bytes.len()))?;
                body.extend_from_slice(&bytes);
            }
            session.confirm_origin(Connection::of(&reply)).await
        })?;
        let listing: Listing = serde_json::from_slice(&body).map_err(failed)?;
        let most = (anchor.series.len() / MOST_SUSPECTS.0).max(MOST_SUSPECTS.1);
        let (mut builder, mut suspects, mut anchored, mut is_unsure) = (LabelsBuilder::default(), Vec::new(), 0, false);
        for series in listing.data {
            let pairs: BTreeMap<Text, Text> = serde_json::from_str(series.get()).map_err(failed)?;
            let labels = builder.fill(pairs.iter().map(|(name, value)| (name.0.as_bytes(), value.0.as_bytes())));
            // JSON shows bytes that are not UTF-8 as this character, so such a series cannot be told by its name.
            is_unsure |=
                suspects.len() > most || pairs.values().any(|value| value.0.contains(char::REPLACEMENT_CHARACTER));
            match anchor.series.binary_search(&labels.fingerprint()) {
                Ok(_) => anchored += 1,
                Err(_) if is_unsure => {}
                Err(_) => suspects.push(self.loader.intern_labels(labels)?),
            }
        }
        if anchored < anchor.series.len() {
            return Err(Reason::Refused);
        }
        suspects.sort_unstable();
        Ok((!is_unsure && listing.warnings.is_empty()).then_some(suspects))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Text<'a>(#[serde(borrow)] std::borrow::Cow<'a, str>);

/// The selector in PromQL, whose strings take every escape that JSON writes.
fn as_text(selector: &Selector) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let is_plain = |name: &str| {
        name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let matchers = selector.matchers().iter().map(|it| {
        format!("{}{}{}", if is_plain(&it.name) { it.name.clone() } else { quoted(&it.name) }, it.op, quoted(&it.value))
    });
    format!("{{{}}}", Vec::from_iter(matchers).join(","))
}

//! Seeded properties of all that reads the store's bytes.

use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tokio::io::AsyncWriteExt;

use super::batch::{Batch, Field, Replies};
use super::decoding::Decoder;
use super::values::{self, Type};
use super::wire::{HEAD, Link, Message, write};
use crate::model::Slice;

const OIDS: [u32; 20] =
    [16, 17, 19, 20, 21, 23, 25, 650, 700, 701, 829, 869, 1043, 1082, 1083, 1114, 1184, 1186, 1700, 2950];

fn message(tag: u8, body: &[u8]) -> Message {
    let mut out = BytesMut::new();
    write(&mut out, tag, |out| out.put_slice(body));
    Message(out.freeze())
}

/// The messages of a result with one column.
fn result(rows: &[Vec<u8>]) -> Vec<Message> {
    let row = |value: &Vec<u8>| message(b'D', &[&[0, 1][..], &(value.len() as u32).to_be_bytes(), value].concat());
    let end = [message(b'C', format!("SELECT {}\0", rows.len()).as_bytes()), message(b'Z', b"I")];
    [message(b'T', &[&[0, 1][..], &[0; 19]].concat())].into_iter().chain(rows.iter().map(row)).chain(end).collect()
}

fn replies(messages: &[Message]) -> Replies {
    let mut replies = Replies::to(Batch::default().sync());
    messages.iter().for_each(|message| replies.add(message));
    replies
}

/// Text that is made of the plugin's own punctuation.
fn awkward() -> impl Strategy<Value = String> {
    let parts =
        ["'", "\"", " ", "[", "]:", ".", ", ", ": ", "é", "a", " new-tuple:", " at[date]:", "'1999-01-01'", "null"];
    vec(select(parts.to_vec()), 1..8).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn messages_arrive_whole_or_marked_as_cut_however_the_stream_is_split(
        bodies in vec(vec(any::<u8>(), 0..40), 1..6),
        piece in 1..30usize,
        longest in HEAD..50,
    ) {
        let sent: Vec<_> = bodies.iter().map(|body| message(b'D', body).0).collect();
        let ((near, mut far), mut received) = (tokio::io::duplex(1024), Vec::new());
        let mut link = Link::new(Box::new(near));
        for piece in sent.concat().chunks(piece) {
            far.write_all(piece).now_or_never().unwrap().unwrap();
            received.extend(std::iter::from_fn(|| link.receive_up_to(longest).now_or_never()).map(Result::unwrap));
        }
        let expected = sent.iter().map(|bytes| (bytes.slice(..longest.min(bytes.len())), bytes.len() > longest));
        prop_assert!(received.iter().map(|message| (message.0.clone(), message.is_cut())).eq(expected));
    }

    #[test]
    fn a_result_that_loses_gains_or_breaks_a_row_is_garbled(rows in vec(vec(any::<u8>(), 0..9), 1..5), row: Index, harm in 0..5) {
        let (mut messages, place) = (result(&rows), 1 + row.index(rows.len()));
        let whole = replies(&messages);
        prop_assert!(!whole.is_garbled && whole.results[0].values().flatten().eq(&rows));
        let body = messages[place].body().0.to_vec();
        match harm {
            0 => drop(messages.remove(place)),
            1 => messages.insert(place, messages[place].clone()),
            2 => messages[place] = message(b'D', &body[..body.len() - 1]),
            3 => messages[place] = message(b'D', &[&body[..], b"x"].concat()),
            _ => messages[place] = message(b'?', &body),
        }
        prop_assert!(replies(&messages).is_garbled);
    }

    #[test]
    fn any_messages_that_pass_make_rectangular_results(
        messages in vec((select(b"TDDCtEZ".to_vec()), vec(select(vec![0, 0, 0, 1, 255]), 0..12)), 0..6),
    ) {
        let replies = replies(&Vec::from_iter(messages.iter().map(|(tag, body)| message(*tag, body))));
        for rows in replies.results.iter().filter(|_| !replies.is_garbled) {
            let width = usize::from(rows.description.body().u16().unwrap_or(0));
            prop_assert_eq!(rows.values().count(), rows.len * width);
            prop_assert!(Field::all(&rows.description).is_none_or(|fields| fields.len() == width));
        }
    }

    #[test]
    fn no_name_or_text_hides_a_rows_time(table in awkward(), column in awkward(), text in awkward(), day in 1..29i64) {
        let name = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let other = format!("{}[{}[]]:'{}'", name(&column), name(&table), text.replace('\'', "''"));
        let line = format!("table s.{}: INSERT: {other} at[date]:'1970-01-{day:02}' {other}", name(&table));
        let mut decoder = Decoder::default();
        decoder.add(line.as_bytes(), true).unwrap();
        let transaction = decoder.add(b"COMMIT 1", true).unwrap().unwrap();
        let midnight = (day - 1) * 86_400_000;
        let slices = transaction.touched[&("s".into(), table)].slices("at", false);
        prop_assert_eq!(slices, Some(vec![Slice::new(midnight, midnight + 1)]));
    }

    #[test]
    fn no_change_goes_unnoticed(
        start in select(vec!["", "s.t: ", "s.t: INSERT:", "s.t: UPDATE: old-key:", "s.t: DELETE: a["]),
        rest in awkward(),
        is_whole: bool,
    ) {
        let mut decoder = Decoder::default();
        prop_assert!(decoder.add(["COMMIT", &rest].concat().as_bytes(), true).is_err());
        decoder.add(format!("table {start}{rest}").as_bytes(), is_whole).unwrap();
        let transaction = decoder.add(b"COMMIT 1", true).unwrap().unwrap();
        prop_assert!(transaction.is_opaque || is_whole && !transaction.touched.is_empty());
    }

    #[test]
    fn any_bytes_are_refused_or_are_a_value_that_reads_back(
        oid in select(OIDS.to_vec()),
        bytes in vec(prop_oneof![Just(0), 0..3u8, any::<u8>()], 0..18),
        is_binary: bool,
    ) {
        if let Some((of, value)) = Type::with_oid(oid).and_then(|of| Some((of, of.decode(&bytes)?))) {
            let mut again = Vec::new();
            prop_assert!(of.encode(&value, &mut again).is_some());
            prop_assert_eq!(of.decode(&again), Some(value));
        }
        if let Some(literal) = values::literal(oid, is_binary, Some(&bytes)) {
            let inside = literal.strip_prefix("('").and_then(|rest| rest.rsplit_once("'::")).unwrap().0;
            prop_assert!(!inside.replace("''", "").contains(['\'', '\0']));
        }
    }
}

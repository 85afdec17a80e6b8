use proptest::prelude::*;

use super::super::wire::testing::{damaged, damages, deflated, integer, label, nested, sample};
use super::super::xor::tests::{encoded, samples};
use super::*;

const MEMORY: u64 = 128 << 20;

type Decoded = Vec<(String, Vec<(Time, u64)>)>;

fn framed(message: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    prost::encoding::encode_varint(message.len() as u64, &mut out);
    [&out, &crc32c::crc32c(message).to_be_bytes()[..], message].concat()
}

fn chunk(samples: &[(Time, f64)]) -> Vec<u8> {
    nested(2, &[integer(3, XOR), nested(4, &encoded(samples))].concat())
}

fn series(pod: usize, content: &[u8]) -> Vec<u8> {
    nested(1, &[&label("__name__", "m"), &label("pod", &pod.to_string()), content].concat())
}

/// The messages of frames with at most seven samples each.
fn frames(all: &[Vec<(Time, f64)>]) -> Vec<Vec<u8>> {
    all.iter().enumerate().flat_map(|(pod, one)| one.chunks(7).map(move |part| series(pod, &chunk(part)))).collect()
}

fn plain(all: &[Vec<(Time, f64)>]) -> Vec<u8> {
    let content = |one: &[(Time, f64)]| Vec::from_iter(one.iter().flat_map(|&(time, value)| sample(time, value)));
    nested(1, &Vec::from_iter(all.iter().enumerate().flat_map(|(pod, one)| series(pod, &content(one)))))
}

fn expected(all: &[Vec<(Time, f64)>]) -> Decoded {
    let bits = |one: &[(Time, f64)]| one.iter().map(|sample| (sample.0, sample.1.to_bits())).collect();
    all.iter().enumerate().map(|(pod, one)| (pod.to_string(), bits(one))).collect()
}

/// Also checks what must hold of any series that is handed on, and that its memory is reserved.
fn decode(body: &[u8], is_streamed: bool, piece: usize, witness: Option<&Witness>) -> Result<(Decoded, Findings)> {
    let (store, mut all) = (PaneStore::new(MEMORY), Vec::new());
    let mut take = |series: &Series| {
        assert!(series.times.len() == series.values.len() && series.times.is_sorted_by(|one, next| one < next));
        assert!(16 * series.times.capacity() <= store.held_bytes());
        let pod = String::from_utf8_lossy(series.labels.finish().get("pod")).into();
        all.push((
            pod,
            series.times.iter().zip(&series.values).map(|(&time, value)| (time, value.to_bits())).collect(),
        ));
        Ok(())
    };
    let mut decoder = Decoder::new(&store, Asked { external: &[], witness }, is_streamed, &mut take)?;
    body.chunks(piece).try_for_each(|piece| decoder.feed(piece)).map_err(|failure| failure.0)?;
    let findings = decoder.finish().map_err(|failure| failure.0)?;
    assert_eq!(store.held_bytes(), 0);
    Ok((all, findings))
}

fn several() -> impl Strategy<Value = Vec<Vec<(Time, f64)>>> {
    prop::collection::vec(samples(), 1..5)
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn both_forms_decode_alike_however_the_bytes_arrive(all in several(), piece in 1..90usize) {
        let stream = Vec::from_iter(frames(&all).iter().flat_map(|frame| framed(frame)));
        prop_assert_eq!(decode(&stream, true, piece, None).unwrap().0, expected(&all));
        prop_assert_eq!(decode(&deflated(&plain(&all)), false, piece, None).unwrap().0, expected(&all));
    }

    #[test]
    fn a_damaged_stream_fails_or_lacks_its_witness(all in several(), damages in damages()) {
        let mut frames = frames(&all);
        let stream = |frames: &[Vec<u8>]| Vec::from_iter(frames.iter().flat_map(|frame| framed(frame)));
        let witness = decode(&stream(&frames), true, 99, None).unwrap().1.next_witness;
        frames.push([series(0, &chunk(&all[0][all[0].len() - 1..])), integer(2, 1)].concat());
        prop_assert!(decode(&stream(&frames), true, 99, witness.as_ref()).unwrap().1.has_witness);
        if let Ok((found, findings)) = decode(&damaged(stream(&frames), &damages), true, 99, witness.as_ref()) {
            prop_assert!(!findings.has_witness || found == expected(&all));
        }
    }

    #[test]
    fn damage_behind_a_valid_checksum_is_refused_or_gives_sound_series(all in several(), damages in damages()) {
        let bodies = [
            (framed(&damaged(frames(&all).concat(), &damages)), true),
            (deflated(&damaged(plain(&all), &damages)), false),
            (damaged(deflated(&plain(&all)), &damages), false),
        ];
        for (body, is_streamed) in bodies {
            prop_assert!(matches!(decode(&body, is_streamed, 99, None), Ok(_) | Err(Reason::StoreError)));
        }
    }
}

#[test]
fn what_is_no_reply_is_refused() {
    let one = chunk(&[(1, 1.0)]);
    for (name, body, is_streamed) in [
        ("zeros", vec![0; 50], true),
        ("a length without end", vec![0xff; 50], true),
        ("a query that was not asked", framed(&[series(0, &one), integer(2, 1)].concat()), true),
        ("a negative query", framed(&[series(0, &one), integer(2, -1)].concat()), true),
        ("labels out of order", framed(&nested(1, &[label("b", "1"), label("a", "1"), one.clone()].concat())), true),
        ("a repeated sample", framed(&series(0, &one.repeat(2))), true),
        ("a stated size of 4 GiB", vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0], false),
        ("no result", deflated(&[]), false),
    ] {
        assert_eq!(decode(&body, is_streamed, 99, None).err(), Some(Reason::StoreError), "{name}");
    }
}

#[test]
fn a_series_that_unpacks_beyond_the_budget_is_given_up() {
    // Two bits a sample become sixteen bytes.
    let steady = |part: i64| chunk(&Vec::from_iter((0..60_000).map(|index| (part * 60_000 + index, 1.0))));
    let stream = Vec::from_iter((0..40).flat_map(|part| framed(&series(0, &steady(part)))));
    assert!(stream.len() < 1 << 20);
    assert_eq!(decode(&stream, true, 4096, None).err(), Some(Reason::OverBudget));
    let empty_chunks = framed(&series(0, &nested(2, &[]).repeat(2_000_000)));
    assert_eq!(decode(&empty_chunks, true, 1 << 20, None).err(), Some(Reason::OverBudget));
}

//! HTTP's compression and ClickHouse's own, for the bodies that Transom reads or writes itself.

use std::borrow::Cow;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use flate2::write::GzEncoder;

use crate::model::{Reason, Result};
use crate::sql::LONGEST_QUERY;

const LZ4: u8 = 0x82;
const UNCOMPRESSED: u8 = 0x02;
/// The method, and the sizes with and without compression.
const HEADER: usize = 9;
const FRAME: usize = 1 << 20;

fn checksum(frame: &[u8]) -> [u8; 16] {
    cityhash_rs::cityhash_102_128(frame).rotate_right(64).to_le_bytes()
}

/// A request's body, unless it is longer than any query that is planned.
pub fn decoded<'a>(body: &'a [u8], encoding: Option<&str>, is_framed: bool) -> Result<Cow<'a, [u8]>> {
    let inflated = |reader: &mut dyn Read| {
        let mut text = Vec::new();
        let length = reader.take(LONGEST_QUERY as u64 + 1).read_to_end(&mut text).map_err(|_| Reason::Unparsed)?;
        if length > LONGEST_QUERY { Err(Reason::TooLarge) } else { Ok(Cow::Owned(text)) }
    };
    let body = match encoding {
        _ if body.is_empty() => body.into(),
        None => body.into(),
        Some("gzip") => inflated(&mut MultiGzDecoder::new(body))?,
        Some("deflate") => inflated(&mut ZlibDecoder::new(body))?,
        Some("lz4") => inflated(&mut lz4_flex::frame::FrameDecoder::new(body))?,
        Some(_) => return Err(Reason::Unsupported),
    };
    if is_framed { unframed(&body).map(Cow::Owned).ok_or(Reason::Unparsed) } else { Ok(body) }
}

fn unframed(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    while !rest.is_empty() {
        let expected = rest.split_off(..16)?;
        let size = |at: usize| Some(u32::from_le_bytes(*rest.get(at..)?.first_chunk()?) as usize);
        let (packed, plain) = (size(1)?, size(5).filter(|plain| text.len() + plain <= LONGEST_QUERY)?);
        let frame = rest.split_off(..packed).filter(|frame| checksum(frame) == expected)?;
        let data = match (*frame.first()?, frame.get(HEADER..)?) {
            (LZ4, data) => lz4_flex::block::decompress(data, plain).ok()?,
            (UNCOMPRESSED, data) => data.into(),
            _ => return None,
        };
        text.extend((data.len() == plain).then_some(data)?);
    }
    Some(text)
}

pub fn framed(body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    for plain in body.chunks(FRAME) {
        let packed = lz4_flex::block::compress(plain);
        let sizes = [HEADER + packed.len(), plain.len()].map(|size| (size as u32).to_le_bytes());
        let frame = [&[LZ4], sizes.as_flattened(), &packed].concat();
        out.extend(checksum(&frame));
        out.extend(frame);
    }
    out
}

pub fn gzipped(body: &[u8]) -> Result<Vec<u8>> {
    let mut packer = GzEncoder::new(Vec::with_capacity(body.len() / 2), Compression::fast());
    packer.write_all(body).and_then(|()| packer.finish()).map_err(|_| Reason::Internal)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn frame(method: u8, plain: u32, data: &[u8]) -> Vec<u8> {
        let frame = [&[method][..], &((HEADER + data.len()) as u32).to_le_bytes(), &plain.to_le_bytes(), data].concat();
        [&checksum(&frame)[..], &frame].concat()
    }

    #[test]
    fn a_frame_must_have_the_size_that_it_claims() {
        assert_eq!(unframed(&frame(UNCOMPRESSED, 2, b"ab")), Some(b"ab".into()));
        assert_eq!(unframed(&frame(UNCOMPRESSED, 1, b"ab")), None);
        assert_eq!(unframed(&frame(LZ4, 3, &lz4_flex::block::compress(b"ab"))), None);
    }

    #[test]
    fn no_body_unpacks_to_more_than_a_query() {
        let long = vec![b' '; LONGEST_QUERY + 1];
        assert!(decoded(&framed(&long), None, true).is_err());
        assert_eq!(decoded(&gzipped(&long).unwrap(), Some("gzip"), false), Err(Reason::TooLarge));
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]
        #[test]
        fn a_damaged_frame_is_refused(text in vec(0..4u8, 1..300), place: prop::sample::Index, flip in 1..=255u8) {
            let mut packed = framed(&text);
            prop_assert_eq!(unframed(&packed), Some(text));
            let place = place.index(packed.len());
            prop_assert!(place == 0 || unframed(&packed[..place]).is_none());
            packed[place] ^= flip;
            prop_assert_eq!(unframed(&packed), None);
        }

        #[test]
        fn any_content_of_a_sound_frame_is_refused_or_as_long_as_claimed(
            method in prop_oneof![Just(LZ4), Just(UNCOMPRESSED), any::<u8>()],
            plain in prop_oneof![0..40u32, any::<u32>()],
            data in vec(prop_oneof![0..40u8, any::<u8>()], 0..40),
        ) {
            prop_assert!(unframed(&frame(method, plain, &data)).is_none_or(|text| text.len() == plain as usize));
            for encoding in ["gzip", "deflate", "lz4"] {
                prop_assert!(decoded(&data, Some(encoding), false).map_or(0, |text| text.len()) <= LONGEST_QUERY);
            }
        }
    }
}

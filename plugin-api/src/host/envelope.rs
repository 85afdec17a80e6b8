//! The frame around encoded states: what wrote them, and a checksum.

use crate::codec::{Reader, Writer};
use crate::{Declaration, Params, Refusal};

/// Names the layout of the frame itself.
const FORMAT: u64 = u64::from_le_bytes(*b"TRSKET01");

pub(super) fn seal(family: &Declaration, params: &Params, states: &[u8]) -> Vec<u8> {
    let mut out = Writer::default();
    out.u64(FORMAT);
    out.bytes(family.name.as_bytes());
    out.u64(family.state_version.into());
    out.f64s(&params.0);
    out.bytes(states);
    let checksum = crc32c::crc32c(&out.0);
    out.0.extend(checksum.to_le_bytes());
    out.0
}

pub(super) fn open<'a>(family: &Declaration, sealed: &'a [u8]) -> Result<(Params, &'a [u8]), Refusal> {
    let intact = sealed.split_last_chunk().filter(|(body, sum)| crc32c::crc32c(body) == u32::from_le_bytes(**sum));
    let mut input = Reader(intact.ok_or_else(|| Refusal::new("the checksum does not match"))?.0);
    if input.u64()? != FORMAT {
        return Err(Refusal::new("the format is unknown"));
    }
    let (name, version) = (String::from_utf8_lossy(input.bytes()?), input.u64()?);
    if name != family.name || version != u64::from(family.state_version) {
        let reader = format!("{} version {}", family.name, family.state_version);
        return Err(Refusal(format!("they are from {name} version {version}, not {reader}")));
    }
    Ok((Params(input.f64s()?.into()), input.bytes()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ErrorKind, Weights};

    #[test]
    fn states_open_only_under_the_version_that_sealed_them() {
        let first = Declaration::new("family", "", &[], Weights::Ignored, ErrorKind::Exact);
        let sealed = seal(&first, &Params(vec![2.0].into()), b"states");
        assert_eq!(open(&first, &sealed).unwrap().1, b"states");
        let refusal = open(&first.with_state_version(1), &sealed).unwrap_err();
        assert_eq!(refusal.0, "they are from family version 0, not family version 1");
    }
}

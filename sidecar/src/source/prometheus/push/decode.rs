//! Decodes the requests of remote write 1.0 and 2.0, one series at a time.

use super::super::wire::{self, Damage, Label};
use crate::model::Time;

/// References to symbols could make a small request name gigabytes of labels.
const MOST_LABEL_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    One,
    Two,
}

/// How much a request holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Received {
    pub samples: usize,
    pub histograms: usize,
    pub exemplars: usize,
}

#[derive(Default)]
pub struct Series<'a> {
    pub labels: Vec<Label<'a>>,
    pub samples: Vec<(Time, f64)>,
    pub newest_histogram: Option<Time>,
}

impl Version {
    pub fn of(content_type: &str) -> Option<Self> {
        let mut parts = content_type.split(';').map(str::trim);
        parts.next().filter(|kind| kind.eq_ignore_ascii_case("application/x-protobuf"))?;
        let message =
            parts.filter_map(|part| part.split_once('=')).find(|(name, _)| name.eq_ignore_ascii_case("proto"));
        match message.map(|(_, message)| message.trim_matches('"')) {
            None | Some("prometheus.WriteRequest") => Some(Self::One),
            Some("io.prometheus.write.v2.Request") => Some(Self::Two),
            Some(_) => None,
        }
    }
}

/// Gives `take` each series of a request. Before a list grows to some bytes, `reserve` is asked for them.
pub fn decode<E: From<Damage>>(
    version: Version,
    request: &[u8],
    mut reserve: impl FnMut(usize) -> Result<(), E>,
    mut take: impl FnMut(&Series) -> Result<(), E>,
) -> Result<Received, E> {
    let mut symbols = Vec::new();
    if version == Version::Two {
        wire::fields(request, |number, field| match number {
            4 => push(&mut symbols, field.bytes()?, &mut reserve),
            _ => Ok(()),
        })?;
    }
    let (series_field, histogram_field, exemplar_field) = if version == Version::One { (1, 4, 3) } else { (5, 3, 4) };
    let (mut series, mut received, mut label_bytes) = (Series::default(), Received::default(), 0);
    wire::fields(request, |number, field| {
        if number != series_field {
            return Ok(());
        }
        series.labels.clear();
        series.samples.clear();
        series.newest_histogram = None;
        let mut name = None;
        let mut refer = |labels: &mut Vec<_>, place: u64| {
            let symbol = usize::try_from(place).ok().and_then(|place| symbols.get(place));
            let symbol: &[u8] = symbol.ok_or(Damage("a label refers to no symbol"))?;
            label_bytes += symbol.len();
            if label_bytes > MOST_LABEL_BYTES {
                return Err(Damage("the labels of a request come to more than 256 MiB"));
            }
            match name.take() {
                Some(name) => wire::push_label(labels, (name, symbol))?,
                None => name = Some(symbol),
            }
            Ok(())
        };
        wire::fields(field.bytes()?, |number, field| {
            match (number, version, field) {
                (1, Version::One, _) => wire::push_label(&mut series.labels, wire::label(field.bytes()?)?)?,
                (1, _, wire::Field::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        refer(&mut series.labels, wire::varint(&mut packed)?)?;
                    }
                }
                (1, ..) => refer(&mut series.labels, field.integer()? as u64)?,
                (2, ..) => push(&mut series.samples, wire::sample(field.bytes()?)?, &mut reserve)?,
                _ if number == histogram_field => {
                    series.newest_histogram = series.newest_histogram.max(Some(wire::histogram_time(field.bytes()?)?));
                    received.histograms += 1;
                }
                _ => received.exemplars += usize::from(number == exemplar_field),
            }
            Ok::<_, E>(())
        })?;
        if name.is_some() {
            return Err(Damage("a label has a name and no value").into());
        }
        received.samples += series.samples.len();
        take(&series)
    })?;
    Ok(received)
}

/// Appends to a list, and has `reserve` agree first to any bytes that it grows by.
#[inline]
pub fn push<T, E>(list: &mut Vec<T>, item: T, reserve: &mut impl FnMut(usize) -> Result<(), E>) -> Result<(), E> {
    if list.len() == list.capacity() {
        let more = list.len().max(4);
        reserve(more * size_of::<T>())?;
        list.reserve_exact(more);
    }
    list.push(item);
    Ok(())
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;

    use super::super::super::wire::testing::{damaged, damages, integer, label, nested, sample};
    use super::super::super::xor::tests::samples;
    use super::*;

    /// A request with a series of `m` for each pod.
    pub fn request(version: Version, pods: &[Vec<(Time, f64)>]) -> Vec<u8> {
        let symbols = ["", "__name__", "m", "pod"]
            .map(String::from)
            .into_iter()
            .chain((0..pods.len()).map(|pod| pod.to_string()));
        let series = pods.iter().enumerate().flat_map(|(pod, samples)| {
            let samples = Vec::from_iter(samples.iter().flat_map(|&(time, value)| sample(time, value)));
            match version {
                Version::One => nested(1, &[label("__name__", "m"), label("pod", &pod.to_string()), samples].concat()),
                Version::Two => nested(5, &[nested(1, &[1, 2, 3]), integer(1, 4 + pod as i64), samples].concat()),
            }
        });
        series
            .chain(symbols.filter(|_| version == Version::Two).flat_map(|symbol| nested(4, symbol.as_bytes())))
            .collect()
    }

    type Decoded = Vec<(Vec<u8>, Vec<(Time, u64)>)>;

    fn decoded(version: Version, request: &[u8]) -> Result<Decoded, Damage> {
        let (mut all, reserved) = (Vec::new(), std::cell::Cell::new(0));
        let reserve = |bytes| {
            reserved.set(reserved.get() + bytes);
            Ok(())
        };
        decode(version, request, reserve, |series| {
            assert!(series.labels.is_sorted() && 16 * series.samples.capacity() <= reserved.get());
            let text = series.labels.iter().flat_map(|(name, value)| [*name, b"=", value, b" "].concat()).collect();
            all.push((text, series.samples.iter().map(|sample| (sample.0, sample.1.to_bits())).collect()));
            Ok(())
        })
        .map(|_| all)
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn both_versions_decode_to_what_was_sent(pods in prop::collection::vec(samples(), 0..5), damages in damages()) {
            let sent = Vec::from_iter(pods.iter().enumerate().map(|(pod, samples)| {
                let bits = Vec::from_iter(samples.iter().map(|sample| (sample.0, sample.1.to_bits())));
                (format!("__name__=m pod={pod} ").into_bytes(), bits)
            }));
            for version in [Version::One, Version::Two] {
                prop_assert_eq!(&decoded(version, &request(version, &pods)).unwrap(), &sent);
                // What must hold of a damaged request is checked as it is decoded.
                let _ = decoded(version, &damaged(request(version, &pods), &damages));
            }
        }
    }

    #[test]
    fn references_must_name_whole_labels_of_a_bounded_size() {
        let symbols = [nested(4, b""), nested(4, b"a"), nested(4, &vec![b'x'; 1 << 20])].concat();
        for (references, repeats, cause) in
            [(&[1, 3][..], 1, "no symbol"), (&[1], 1, "no value"), (&[0, 1], 1, "empty"), (&[1, 2], 300, "256 MiB")]
        {
            let request = [symbols.clone(), nested(5, &nested(1, references)).repeat(repeats)].concat();
            let Damage(found) = decode(Version::Two, &request, |_| Ok(()), |_| Ok(())).unwrap_err();
            assert!(found.contains(cause), "{found}");
        }
    }

    #[test]
    fn the_content_type_names_the_version() {
        for (content_type, version) in [
            ("application/x-protobuf", Some(Version::One)),
            ("application/x-protobuf;proto=prometheus.WriteRequest", Some(Version::One)),
            ("Application/X-Protobuf; proto=\"io.prometheus.write.v2.Request\"", Some(Version::Two)),
            ("application/x-protobuf;proto=io.prometheus.write.v3.Request", None),
            ("application/json", None),
        ] {
            assert_eq!(Version::of(content_type), version, "{content_type}");
        }
    }
}

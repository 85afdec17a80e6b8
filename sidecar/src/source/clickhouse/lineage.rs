//! Whether a merge can have put new rows in the place of old ones, as `OPTIMIZE ... DEDUPLICATE` does.
//!
//! Counts of rows show what a merge added or what it dropped, but not both at once.

use std::cmp::Reverse;

use super::parts::Part;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merge {
    /// It is made of known parts alone, perhaps less some of their rows.
    OfKnown,
    /// It has every row of the known parts, and those of parts that were never listed.
    Grown,
    Unexplained,
}

/// Whether known parts leave no block of `merged` to another, so that no outdated parts need be listed.
pub fn is_filled(merged: &Part, known: &[&Part]) -> bool {
    let blocks = |part: &Part| part.blocks.1 - part.blocks.0 + 1;
    known.iter().map(|part| blocks(part)).sum::<i64>() == blocks(merged)
}

/// `known` are the parts of the last listing that `merged` covers.
pub fn explain<'a>(merged: &'a Part, known: &[&'a Part], outdated: impl Iterator<Item = &'a Part>) -> Merge {
    let is_news = |part: &&Part| merged.covers(part) && !known.iter().any(|known| known.covers(part));
    let mut between: Vec<_> = outdated.filter(is_news).collect();
    if merged.is_spanned_by(known) && between.iter().all(|part| known.iter().any(|known| part.covers(known))) {
        return Merge::OfKnown;
    }
    between.extend(known);
    between.push(merged);
    // In this order, the sources of a part are the last that are left over when it comes.
    between.sort_by_key(|part| (part.blocks.1, Reverse(part.blocks.0), part.level, part.version));
    let mut left = Vec::<&Part>::new();
    for part in between {
        let sources = left.split_off(left.partition_point(|source| source.blocks.0 < part.blocks.0));
        let is_leaf = sources.is_empty() && (part.level == 0 || known.contains(&part));
        let is_whole = part.is_spanned_by(&sources) && sources.iter().map(|it| it.rows).sum::<i64>() == part.rows;
        if !is_leaf && !is_whole {
            return Merge::Unexplained;
        }
        left.push(part);
    }
    Merge::Grown
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part((first, last, level, rows): (i64, i64, i64, i64)) -> Part {
        let (id, node, name, partition, checksum) = Default::default();
        Part { id, node, name, partition, blocks: (first, last), level, version: first, rows, checksum }
    }

    #[test]
    fn a_merge_is_trusted_only_if_every_step_of_it_adds_up() {
        let known = [(1, 2, 1, 100), (4, 4, 0, 10)].map(part);
        for (merged, outdated, expected) in [
            ((1, 4, 2, 105), vec![(1, 1, 0, 50), (4, 4, 0, 10)], Merge::OfKnown),
            ((1, 6, 3, 113), vec![(5, 5, 0, 1), (6, 6, 0, 2), (4, 5, 1, 11)], Merge::Grown),
            ((1, 6, 3, 112), vec![(5, 5, 0, 1), (6, 6, 0, 2), (4, 5, 1, 10)], Merge::Unexplained),
            // The part that took a row's place has been cleaned up.
            ((1, 6, 3, 112), vec![(6, 6, 0, 2), (4, 5, 1, 10)], Merge::Unexplained),
            // An insert that committed after a later one.
            ((1, 4, 2, 110), vec![(3, 3, 0, 1)], Merge::Unexplained),
            ((1, 4, 2, 111), vec![(3, 3, 0, 1)], Merge::Grown),
        ] {
            let outdated = Vec::from_iter(outdated.into_iter().map(part));
            assert_eq!(explain(&part(merged), &known.each_ref(), outdated.iter()), expected, "{outdated:?}");
        }
    }
}

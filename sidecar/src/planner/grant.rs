//! The error that a user allows.

use std::str::FromStr;

use serde::Deserialize;

/// What an epsilon is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum ErrorKind {
    /// The exact value.
    Relative,
    /// The number of values that a quantile is taken of.
    Rank,
    /// The sum of the magnitudes of all that is ranked or added.
    Share,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub epsilon: f64,
    pub delta: f64,
    /// If missing: a share for top-k and joins, and relative for all else.
    pub error: Option<ErrorKind>,
    /// The user's word that no sample is below zero. It is still checked.
    pub non_negative: bool,
}

impl Grant {
    pub fn checked(self) -> Result<Self, String> {
        match [("epsilon", self.epsilon), ("delta", self.delta)]
            .iter()
            .find(|(_, share)| !(*share > 0.0 && *share < 1.0))
        {
            Some((key, share)) => Err(format!("`{key}` is {share}, expected a number above 0 and below 1")),
            None => Ok(self),
        }
    }

    /// What both grants allow, if anything.
    pub(super) fn and(self, other: Self) -> Option<Self> {
        let (epsilon, delta) = (self.epsilon.min(other.epsilon), self.delta.min(other.delta));
        let non_negative = self.non_negative && other.non_negative;
        (self.error == other.error).then_some(Self { epsilon, delta, error: self.error, non_negative })
    }
}

/// Reads `epsilon=0.01, delta=0.01`, perhaps with `error=rank` and `non_negative=true`.
impl FromStr for Grant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut epsilon, mut delta, mut error, mut non_negative) = (None, None, None, false);
        for part in text.split([',', ';']).map(str::trim).filter(|part| !part.is_empty()) {
            let (key, value) = part.split_once('=').map_or((part, "true"), |(key, value)| (key.trim(), value.trim()));
            let unreadable = |expected: &str| format!("`{key}` is `{value}`, expected {expected}");
            match &*key.to_ascii_lowercase() {
                "epsilon" => epsilon = Some(value.parse().map_err(|_| unreadable("a number"))?),
                "delta" => delta = Some(value.parse().map_err(|_| unreadable("a number"))?),
                "error" => error = Some(value.parse().map_err(|_| unreadable("relative, rank or share"))?),
                "non_negative" => {
                    non_negative = value.to_lowercase().parse().map_err(|_| unreadable("true or false"))?
                }
                _ => return Err(format!("unknown key `{key}`, expected epsilon, delta, error or non_negative")),
            }
        }
        let (epsilon, delta) = epsilon.zip(delta).ok_or("expected both `epsilon` and `delta`")?;
        Self { epsilon, delta, error, non_negative }.checked()
    }
}

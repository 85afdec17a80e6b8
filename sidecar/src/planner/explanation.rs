//! A choice as people and programs read it: each candidate, and why it won or lost.

use std::fmt;

use serde::Serialize;

use super::{Candidate, Choice, Cost, Guarantee};

const FORWARD: &str = "forward";

#[derive(Debug, Serialize)]
pub struct Explanation {
    /// What the costs assume, if the store could not be asked.
    pub assumption: Option<String>,
    pub chosen: String,
    pub candidates: Vec<Standing>,
    /// The chosen DAG. Forwarding has none.
    pub plan: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Standing {
    pub name: String,
    pub outcome: Outcome,
    pub why: Option<String>,
    #[serde(flatten)]
    pub terms: Option<Terms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Chosen,
    Lost,
    Rejected,
}

/// What a candidate that can run would cost and promise.
#[derive(Debug, Serialize)]
pub struct Terms {
    pub ask_seconds: f64,
    pub pane_bytes: u64,
    pub accuracy: String,
    #[serde(skip)]
    cost: String,
}

impl Terms {
    fn of(cost: &Cost, guarantee: Option<&Guarantee>) -> Self {
        Self {
            ask_seconds: cost.price().as_secs_f64(),
            pane_bytes: cost.demands.values().sum::<f64>() as u64,
            accuracy: guarantee.map_or("exact".into(), Guarantee::to_string),
            cost: cost.to_string(),
        }
    }
}

impl Choice {
    /// `forward` says why forwarding won, or as an error why it lost.
    pub fn explain(&self, forward: Result<&str, &str>) -> Explanation {
        let best = self.candidates.first().filter(|_| forward.is_err());
        let standing = |(place, Candidate { name, guarantee, cost, .. }): (usize, &Candidate)| {
            let why = match best {
                Some(_) if place == 0 => None,
                Some(best) if self.pinned.as_deref() == best.name.split(' ').next() => {
                    Some(format!("{} is pinned", best.name))
                }
                Some(best) => Some(format!("costs more than {}", best.name)),
                None => Some("loses to forwarding".into()),
            };
            let outcome = if why.is_none() { Outcome::Chosen } else { Outcome::Lost };
            Standing { name: name.clone(), outcome, why, terms: Some(Terms::of(cost, guarantee.as_ref())) }
        };
        let unpriced = |name: &str, outcome, why: &str| Standing {
            name: name.into(),
            outcome,
            why: Some(why.into()),
            terms: None,
        };
        let mut candidates: Vec<_> = self.candidates.iter().enumerate().map(standing).collect();
        candidates.extend(self.rejected.iter().map(|(name, why)| unpriced(name, Outcome::Rejected, why)));
        candidates.push(match (forward, best) {
            (Err(why), Some(_)) => unpriced(FORWARD, Outcome::Lost, why),
            (Err(_), None) => unpriced(FORWARD, Outcome::Chosen, "no other candidate is left"),
            (Ok(why), _) => unpriced(FORWARD, Outcome::Chosen, why),
        });
        let chosen = best.map_or(FORWARD, |best| &best.name).into();
        Explanation { assumption: None, chosen, candidates, plan: best.map(|best| best.plan.to_string()) }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.assumption.iter().try_for_each(|assumption| writeln!(out, "{assumption}\n"))?;
        writeln!(out, "candidates")?;
        for Standing { name, outcome, why, terms } in &self.candidates {
            match (outcome, why.as_deref(), terms) {
                (_, why, Some(Terms { cost, accuracy, .. })) => {
                    writeln!(out, "  {name:28}{} ({cost}; {accuracy})", why.unwrap_or("chosen"))
                }
                (Outcome::Chosen, why, _) => writeln!(out, "  {name:28}chosen ({})", why.unwrap_or_default()),
                (Outcome::Rejected, why, _) => writeln!(out, "  {name:28}rejected: {}", why.unwrap_or_default()),
                (Outcome::Lost, why, _) => writeln!(out, "  {name:28}{}", why.unwrap_or_default()),
            }?;
        }
        self.plan.iter().try_for_each(|plan| write!(out, "\nplan\n{plan}"))
    }
}

//! Lists the ways to answer a plan, drops those that miss the grant or do not bind, and orders the rest by cost.
//!
//! It names no family, and knows no protocol and no store.

mod cost;
mod explanation;
mod grant;
mod guarantee;
mod sites;
mod sizing;
mod tables;

use transom_plugin_api::host::Family;

pub use cost::{BYTES_PER_SAMPLE, Cost, Demands, Facts, SourceFacts, store_time};
pub use explanation::Explanation;
pub use grant::{ErrorKind, Grant};
pub use guarantee::Guarantee;
pub use tables::{Residents, TableSetting, choose_for_tables};

use self::sites::{Rewritten, Sites, Use};
use crate::executor::bind;
use crate::model::{Grid, Selector};
use crate::plan::{Plan, Semantics};
use crate::plugins::Registry;

/// The name of the candidate that uses no sketch.
pub const EXACT: &str = "exact";
/// Operators above a sketch widen its error, so it is tried at the grant divided by each of these.
const TIGHTENINGS: [f64; 5] = [1.0, 2.1, 3.3, 4.5, 9.0];

/// All that a choice depends on beside the plan.
pub struct Setting<'a> {
    pub plugins: &'a Registry,
    pub grant_for: &'a dyn Fn(&Selector) -> Option<Grant>,
    /// The family that the user has chosen for this query.
    pub pinned: Option<&'a str>,
    pub facts: &'a dyn Facts,
    pub grid: Grid,
    pub semantics: &'a Semantics,
}

#[derive(Debug)]
pub struct Candidate {
    pub name: String,
    pub plan: Plan,
    /// Missing if the answer is exact.
    pub guarantee: Option<Guarantee>,
    pub cost: Cost,
}

#[derive(Debug, Default)]
pub struct Choice {
    /// The best first. One that turns out unable to answer for some data gives way to the next.
    pub candidates: Vec<Candidate>,
    /// The name of each candidate that cannot be used, and why.
    pub rejected: Vec<(String, String)>,
    pinned: Option<String>,
}

pub fn choose(plan: &Plan, setting: &Setting) -> Choice {
    let mut choice = Choice::new(setting.pinned);
    let mut consider = |name: String, found: Result<Rewritten, String>| match found {
        Ok(Rewritten { plan, guarantee, costs }) => {
            choice.consider(name, plan, guarantee, setting.plugins, |plan| Cost::of(plan, &costs, setting));
        }
        Err(why) => choice.rejected.push((name, why)),
    };
    consider(EXACT.into(), Ok(Rewritten { plan: plan.clone(), guarantee: None, costs: Vec::new() }));
    for family in setting.plugins.families() {
        for (way, suffix) in [(Use::Estimate, ""), (Use::Certify, " certified")] {
            let sites = Sites::find(plan, family, way);
            if !sites.is_empty() {
                consider(format!("{}{suffix}", family.name()), with_family(&sites, family, way, setting));
            }
        }
    }
    choice.ordered(setting.plugins)
}

fn with_family(sites: &Sites, family: &Family, way: Use, setting: &Setting) -> Result<Rewritten, String> {
    if let Some(fault) = family.fault() {
        return Err(format!("it is set aside: {fault}"));
    }
    if way == Use::Certify {
        return sites.certified(setting);
    }
    let grant = sites.grant(setting).ok_or("no grant allows an estimate")?;
    let is_pinned = setting.pinned == Some(family.name());
    // The first miss is the telling one: later sizes only try to mend it.
    let mut why = None;
    for (tightening, checks_sign) in TIGHTENINGS.into_iter().flat_map(|by| [(by, false), (by, true)]) {
        let mut found = sites
            .estimated(setting, grant, tightening, checks_sign)
            .map_err(|refusal| why.clone().unwrap_or(refusal))?;
        let achieved = Guarantee::of(&found.plan, setting.plugins, &found.costs);
        match achieved.and_then(|achieved| achieved.meets(&grant, is_pinned).map(|()| achieved)) {
            Ok(achieved) => {
                found.guarantee = Some(achieved).filter(|achieved| achieved.epsilon > 0.0 || achieved.delta > 0.0);
                return Ok(found);
            }
            Err(miss) => why = why.or(Some(miss)),
        }
    }
    Err(why.unwrap_or_default())
}

impl Choice {
    fn new(pinned: Option<&str>) -> Self {
        Self { pinned: pinned.map(Into::into), ..Self::default() }
    }

    /// Prices a plan that binds, and rejects any other.
    fn consider(
        &mut self,
        name: String,
        plan: Plan,
        guarantee: Option<Guarantee>,
        plugins: &Registry,
        cost: impl FnOnce(&Plan) -> Cost,
    ) {
        match bind(&plan, plugins) {
            Ok(_) => self.candidates.push(Candidate { cost: cost(&plan), name, plan, guarantee }),
            Err(why) => self.rejected.push((name, why.to_string())),
        }
    }

    fn ordered(mut self, plugins: &Registry) -> Self {
        let pinned = self.pinned.as_deref();
        let preference = |candidate: &Candidate| {
            let is_pinned = pinned == candidate.name.split(' ').next();
            // A pinned family estimates if it may. Where it cannot serve, no other family estimates in its place.
            (!is_pinned, pinned.is_some() && is_pinned == candidate.guarantee.is_none(), candidate.cost.price())
        };
        self.candidates.sort_by_key(preference);
        let is_sound = |name: &str| name == EXACT || plugins.family(name).is_some_and(|family| !family.is_set_aside());
        if let Some(name) = pinned.filter(|name| !is_sound(name)) {
            let why = format!("{name} is pinned, and set aside");
            self.rejected.extend(self.candidates.drain(..).map(|candidate| (candidate.name, why.clone())));
        }
        self
    }
}

//! `transom explain`: plans an instant query as the server would, and prints the choice.

use std::sync::Arc;

use http::HeaderMap;

use super::planning::{ASSUMED, Planning};
use super::upkeep::{Declared, parse_or_explain};
use super::{Proxy, off_thread};
use crate::config::Config;
use crate::executor::Context;
use crate::model::{Digest, Grid, Reason, Result};
use crate::plan::Plan;
use crate::planner::{Choice, Explanation, store_time};
use crate::proxy::Shared;
use crate::proxy::headers::Granted;
use crate::proxy::plans::COSTLY;
use crate::source::prometheus::{Engine, Identity, Profile, Sources};

pub async fn explain(shared: Arc<Shared>, config: &Config, text: &str) -> anyhow::Result<Explanation> {
    let query = parse_or_explain(text, &shared.plugins)?;
    let declared = Declared::all(&config.query, &shared.plugins)?;
    let grid = Grid::instant(jiff::Timestamp::now().as_millisecond());
    let found = match (&config.prometheus, &query.plan) {
        (Some(store), Ok(plan)) => Some(look(Proxy::new(shared.clone(), store, &[])?, plan.clone(), grid).await),
        _ => None,
    };
    let lasting = found
        .as_ref()
        .and_then(|found| found.as_ref().err())
        .filter(|why| matches!(why, Reason::OtherSemantics | Reason::NoRemoteRead));
    let plan = match (&query.plan, lasting) {
        (Err(reason), _) | (_, Some(reason)) => {
            return Ok(Choice::default().explain(Ok(reason.in_words().trim_end_matches('.'))));
        }
        (Ok(plan), None) => plan,
    };
    let (profile, sources) =
        found.and_then(Result::ok).map_or((Profile::USUAL, None), |(profile, sources)| (profile, Some(sources)));
    let assumption = sources.is_none().then(|| {
        let (series, seconds) = (ASSUMED.all_series, ASSUMED.interval / 1000);
        format!("No store was reached, so costs assume {series} series for each selector, scraped every {seconds} s.")
    });
    let (store, plugins) = (shared.store.clone(), shared.plugins.clone());
    let context = Context { store, plugins, cancelled: Default::default(), deadline: None, accumulates: true };
    let (planning, semantics) = (
        Planning::new(&shared, &context, sources.as_ref(), Digest::NONE),
        profile.semantics(None, (grid.start, grid.start)),
    );
    let direct = store_time(plan, grid, &semantics, &planning);
    let is_forced = query.without_plugins.is_some() || declared.iter().any(|declared| declared.shape == query.shape);
    let verdict = format!("the store takes about {direct:.1?}");
    let choice = planning.choose(&query, plan, &declared, Granted::AsConfigured, (grid, &semantics));
    let forwards = direct < COSTLY && !is_forced || choice.candidates.is_empty();
    Ok(Explanation { assumption, ..choice.explain(if forwards { Ok(&verdict) } else { Err(&verdict) }) })
}

/// Asks the store what the plan would read. No panes are filled.
async fn look(proxy: Arc<Proxy>, plan: Plan, grid: Grid) -> Result<(Profile, Sources)> {
    let caller = proxy.prometheus.upstream.caller(&HeaderMap::new(), "", Identity::CertificateAndCredentials);
    let scope = proxy.scopes.open(&caller).await?;
    let profile = Some(scope.session.profile.clone())
        .filter(|profile| profile.engine == Engine::Known)
        .ok_or(Reason::OtherSemantics)?;
    let semantics = profile.semantics(None, (grid.start, grid.start));
    Ok((profile, off_thread(move || scope.sources(&plan.reads(grid, &semantics), true)).await?))
}

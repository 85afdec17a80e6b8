//! One PromQL request, built once and sent to both Transom and the store.

use std::fmt;
use std::time::Duration;

use crate::Time;

#[derive(Clone, Debug)]
pub struct Ask {
    pub query: String,
    parameters: Vec<(String, String)>,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) credentials: Option<(String, String)>,
    pub(crate) in_url: bool,
    pub(crate) noise: f64,
}

impl Ask {
    /// An instant query with no `time`, which the server evaluates at its own present.
    pub fn now(query: impl Into<String>) -> Ask {
        let (parameters, headers) = (Vec::new(), Vec::new());
        Ask { query: query.into(), parameters, headers, credentials: None, in_url: false, noise: 1e-12 }
    }

    pub fn instant(query: impl Into<String>, time: Time) -> Ask {
        Ask::now(query).param("time", time)
    }

    pub fn range(query: impl Into<String>, start: Time, end: Time, step: Duration) -> Ask {
        Ask::now(query).param("start", start).param("end", end).param("step", step.as_millis() as f64 / 1e3)
    }

    /// Sets a form parameter, in place of any earlier value.
    pub fn param(&self, name: &str, value: impl ToString) -> Ask {
        self.with(|ask| set(&mut ask.parameters, name, value.to_string()))
    }

    /// Sets a header, in place of any earlier value.
    pub fn header(&self, name: &str, value: impl ToString) -> Ask {
        self.with(|ask| set(&mut ask.headers, name, value.to_string()))
    }

    pub fn wait(&self) -> Ask {
        self.header("X-Transom-Mode", "wait")
    }

    pub fn bypass(&self) -> Ask {
        self.header("X-Transom-Mode", "bypass")
    }

    /// Refuses every grant.
    pub fn exact(&self) -> Ask {
        self.header("X-Transom-Accuracy", "exact")
    }

    pub fn tenant(&self, tenant: impl ToString) -> Ask {
        self.header("X-Scope-OrgID", tenant)
    }

    pub fn login(&self, user: &str, password: &str) -> Ask {
        self.with(|ask| ask.credentials = Some((user.to_owned(), password.to_owned())))
    }

    /// Sends it as a GET rather than as a form POST.
    pub fn by_get(&self) -> Ask {
        self.with(|ask| ask.in_url = true)
    }

    /// Lets values differ by this absolute amount, for results near zero that are left over from a cancellation.
    pub fn noise(&self, noise: f64) -> Ask {
        self.with(|ask| ask.noise = noise)
    }

    pub fn is_range(&self) -> bool {
        self.parameters.iter().any(|(name, _)| name == "step")
    }

    pub(crate) fn path(&self) -> &'static str {
        if self.is_range() { "/api/v1/query_range" } else { "/api/v1/query" }
    }

    pub(crate) fn form(&self) -> String {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("query", &self.query).extend_pairs(&self.parameters).finish()
    }

    fn with(&self, change: impl FnOnce(&mut Ask)) -> Ask {
        let mut ask = self.clone();
        change(&mut ask);
        ask
    }
}

fn set(pairs: &mut Vec<(String, String)>, name: &str, value: String) {
    pairs.retain(|(other, _)| other != name);
    pairs.push((name.to_owned(), value));
}

impl fmt::Display for Ask {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "`{:.1000}`", self.query)?;
        self.parameters.iter().chain(&self.headers).try_for_each(|(name, value)| write!(out, " {name}={value}"))
    }
}

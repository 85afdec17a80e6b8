//! Makes sure that one run of one Prometheus is behind all the replies that go into an answer.
//!
//! No reply to a query or a read says who sent it, so the store is asked who it is right afterwards.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

use super::line::{Connection, Instance, Line};
use crate::model::Result;

/// A census asks in this many rounds, with so many requests each. It misses a random pair once in 65,000 times.
const CENSUS: (usize, usize) = (4, 4);
/// One request could fall in step with a balancer that takes turns.
const ASKED_AFTER_A_REPLY: usize = 2;
const TRIES_FOR_A_CONNECTION: usize = 2;
const MOST_CONNECTIONS: usize = 256;

/// For each instance, when it was last found to be the only one at the URL.
#[derive(Default)]
pub struct Census(Mutex<HashMap<Instance, Instant>>);

impl Census {
    /// Has the next session count for itself.
    pub fn forget(&self) {
        self.0.lock().clear();
    }
}

/// The instance that a session's panes come from.
pub struct Origin {
    pub instance: Instance,
    /// Those on which it has answered.
    connections: Mutex<HashSet<Connection>>,
}

impl Origin {
    pub fn new(instance: Instance) -> Self {
        Self { instance, connections: Mutex::default() }
    }

    async fn answers_all(&self, line: &Line, requests: usize, keeps_connections: bool) -> Result<bool> {
        for answer in try_join_all((0..requests).map(|_| line.instance(keeps_connections))).await? {
            let Some((_, connection)) = answer.filter(|answer| answer.0 == self.instance) else { return Ok(false) };
            let mut connections = self.connections.lock();
            if connections.len() >= MOST_CONNECTIONS {
                connections.clear();
            }
            connections.extend(keeps_connections.then_some(connection));
        }
        Ok(true)
    }

    /// Whether no other instance answers at the URL, by a census that is at most `age` old.
    pub async fn is_alone(&self, line: &Line, age: Duration) -> Result<bool> {
        let (Census(found), began) = (&line.prometheus.census, Instant::now());
        if found.lock().get(&self.instance).is_some_and(|at| at.elapsed() < age) {
            return Ok(true);
        }
        for _ in 0..CENSUS.0 {
            if !self.answers_all(line, CENSUS.1, false).await? {
                return Ok(false);
            }
        }
        let mut found = found.lock();
        found.retain(|_, at| at.elapsed() < line.prometheus.recheck);
        found.insert(self.instance, began);
        Ok(true)
    }

    /// Whether it still answers, and so sent the reply that has just ended on `connection`, if any.
    pub async fn still_answers(&self, line: &Line, connection: Option<Connection>) -> Result<bool> {
        for _ in 0..TRIES_FOR_A_CONNECTION {
            if !self.answers_all(line, ASKED_AFTER_A_REPLY, true).await? {
                return Ok(false);
            }
            // The pool lends the connection that was freed last, so it is usually among those just used.
            if connection.is_none_or(|connection| self.connections.lock().contains(&connection)) {
                return Ok(true);
            }
        }
        self.is_alone(line, line.prometheus.max_staleness).await
    }
}

//! What the tests share.

use anyhow::{Result, ensure};
use transom_harness::postgres::{Address, Pair, Postgres, PostgresOptions, Session};
use transom_harness::{Config, Transom, eventually, millis, secs};

/// Three days of rows, during which New York's clocks go forward. Pods are skewed, and most columns have NULLs.
const EVENTS: &str = "CREATE TYPE level AS ENUM ('low', 'high');
    CREATE TABLE events (at timestamptz NOT NULL, local timestamp, day date, pod text, zone varchar(8), code int2,
        bytes int4, total int8, took float8, load float4, price numeric(10, 2), ok bool, level level, id uuid, peer inet);
    CREATE INDEX ON events (at); SELECT setseed(0.5);
    INSERT INTO events SELECT at, at, at, 'pod-' || floor(power(300, random())),
        (ARRAY['east', 'West', 'éire', 'East', NULL])[1 + floor(5 * random())], 200 + 100 * floor(4 * random() ^ 3),
        CASE WHEN random() > 0.1 THEN floor(1000 * random()) END, (random() - 0.3) * 4e15,
        CASE WHEN random() > 0.05 THEN power(1000, random()) END, random(), 100 * random() - 10, random() > 0.2,
        CASE WHEN random() > 0.3 THEN 'low'::level ELSE 'high' END, md5(floor(5 * random())::text)::uuid,
        '10.0.0.0'::inet + floor(6 * random())::int
    FROM generate_series(timestamptz '2024-03-09', '2024-03-12', '30 s') grid,
        LATERAL (SELECT grid + floor(2 * random()) * random() * interval '30 s' AS at) jittered;
    ANALYZE events";

/// Off every grid at both ends.
pub const WINDOW: &str = "at BETWEEN '2024-03-09 07:13:41.25' AND '2024-03-11 16:02:07'";

/// Writes `WINDOW` for `$W`.
pub fn windowed(sql: &str) -> String {
    sql.replace("$W", WINDOW)
}

/// Lets the `max_staleness` of [`config`] pass.
pub fn let_staleness_pass() {
    std::thread::sleep(millis(110));
}

pub fn await_activity(admin: &mut Session, condition: &str) -> Result<()> {
    await_truth(admin, &format!("EXISTS (SELECT FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {condition})"))
}

pub fn await_truth(admin: &mut Session, condition: &str) -> Result<()> {
    eventually(secs(30), || {
        ensure!(admin.run(&format!("SELECT {condition}"))? == ["t"], "still false: {condition}");
        Ok(())
    })
}

pub fn config() -> Config {
    Config::new(env!("CARGO_BIN_EXE_transom")).top("max_staleness = '100ms'")
}

pub struct Site {
    pub transom: Transom,
    pub proxy: Address,
    /// The superuser's, straight to the store.
    pub admin: Session,
    pub store: Postgres,
}

impl Site {
    pub fn start() -> Result<Site> {
        Site::with(Postgres::options(), config())
    }

    pub fn with(options: PostgresOptions, config: Config) -> Result<Site> {
        let store = options.start()?;
        let transom = config.start(&store.url())?;
        Ok(Site { proxy: Address::of(&transom)?, admin: store.address.connect()?, transom, store })
    }

    pub fn pair(&self) -> Result<Pair> {
        Ok(Pair { direct: self.store.address.connect()?, proxied: self.proxy.connect()? })
    }

    pub fn with_events(options: PostgresOptions, config: Config) -> Result<Site> {
        let mut site = Site::with(options, config)?;
        site.admin.run(EVENTS)?;
        Ok(site)
    }

    pub fn events() -> Result<Site> {
        Site::with_events(Postgres::options(), config())
    }

    /// Sessions that wait for panes. Each user's password is `secret`.
    pub fn waiting(&self, user: &str) -> Result<Pair> {
        let open = |address| Session::open(address, user, "secret", &[("transom.mode", "wait")]);
        Ok(Pair { direct: open(self.store.address)?, proxied: open(self.proxy)? })
    }

    /// How many times Transom has read rows from the store.
    pub fn reads(&self) -> Result<u64> {
        Ok(self.transom.admin.metric("transom_store_reads_total", "")? as u64)
    }
}

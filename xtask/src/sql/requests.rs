//! A table of web requests, at any size.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::Product;

const ZIPF_EXPONENT: f64 = 1.1;

/// What the demo shows and the restart is timed on. `$W` stands for a window that ends now.
pub const DASHBOARD: [&str; 5] = [
    "SELECT client, count(*) FROM requests WHERE $W GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
    "SELECT client, method, sum(bytes) FROM requests WHERE $W AND status < 500 GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 5",
    "SELECT date_trunc('minute', at), method, avg(took) FROM requests WHERE $W GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT status, avg(took), max(bytes) FROM requests WHERE $W GROUP BY 1 HAVING count(*) > 9 ORDER BY 1",
    "SELECT method, count(DISTINCT page), max(took) FROM requests WHERE $W GROUP BY 1 ORDER BY 1",
];

#[derive(Clone, Copy)]
pub struct Requests {
    pub product: Product,
    pub rows: u64,
    pub clients: u64,
    /// Whether the clients' weights follow Zipf's law. Otherwise they are all alike.
    pub is_skewed: bool,
}

impl Requests {
    pub fn usual(product: Product, rows: u64) -> Self {
        Self { product, rows, clients: 1_000_000, is_skewed: true }
    }

    pub(super) fn create(&self) -> String {
        let columns = self.product.either(
            "client String, method LowCardinality(String), status UInt16, page UInt16, region UInt8, bytes UInt32, took Float64",
            "client text, method text, status int, page int, region int, bytes int, took float8",
        );
        self.product.create("requests", columns)
    }

    pub(super) fn insert(&self, seconds: (i64, i64), count: u64, seed: u64) -> String {
        // The inverse of the distribution function of a power law from 1 up to the number of clients.
        let (end, power) = (self.clients as f64 + 1.0, 1.0 - ZIPF_EXPONENT);
        let skewed = format!("pow(1 - $U * {}, {})", 1.0 - end.powf(power), 1.0 / power);
        let client = if self.is_skewed { skewed } else { format!("1 + $U * {}", self.clients) };
        let values = format!(
            "concat('client-', CAST(floor({client}) AS bigint)), \
             ({}['GET', 'POST', 'PUT', 'DELETE'])[CAST(1 + floor(4 * pow($U, 3)) AS int)], 200 + 100 * floor(4 * pow($U, 4)), \
             floor(pow(2000, $U)), floor(12 * $U), floor(50000 * $U), round(10 * pow(2000, $U)) / 10",
            self.product.either("", "ARRAY")
        );
        self.product.insert("requests", &values, seconds, count, seed)
    }
}

impl FromStr for Requests {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let [product, rows, clients, weights @ ("skewed" | "flat")] = Vec::from_iter(text.split(':'))[..] else {
            bail!("expected STORE:ROWS:KEYS:WEIGHTS, such as clickhouse:1e8:1e6:skewed or postgres:1e5:10:flat");
        };
        let count = |text: &str| {
            let number: f64 = text.parse().with_context(|| format!("`{text}` is no number"))?;
            ensure!((1.0..1e12).contains(&number), "`{text}` is not from 1 to 1e12");
            Ok(number as u64)
        };
        let product = Product::from_str(product, true).map_err(anyhow::Error::msg)?;
        Ok(Self { product, rows: count(rows)?, clients: count(clients)?, is_skewed: weights == "skewed" })
    }
}

impl std::fmt::Display for Requests {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let weights = if self.is_skewed { "skewed" } else { "flat" };
        write!(out, "{}, {} rows, {} {weights} keys", self.product.name(), self.rows, self.clients)
    }
}

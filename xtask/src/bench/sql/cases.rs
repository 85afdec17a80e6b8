//! The queries of the SQL sweep, each with the materialized view that one would write for it in ClickHouse.

use crate::sql::{Interface, Product};

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub sql: String,
    pub interface: Interface,
    /// How far off an estimate may be. Zero if none is allowed.
    pub tolerance: f64,
    pub has_grant: bool,
    /// The `SELECT` that fills the view `hours`, whose keys are `at` and `k`, and the query that reads it.
    pub view: Option<(String, &'static str)>,
}

const FORMATS: [&str; 8] =
    ["Native", "RowBinary", "TabSeparated", "CSV", "JSON", "JSONCompact", "JSONEachRow", "JSONCompactEachRow"];
const DISTINCT: &str = "SELECT region, count(DISTINCT client) FROM requests WHERE $24h GROUP BY 1 ORDER BY 1";

fn case(name: &str, sql: &str) -> Case {
    Case {
        name: name.into(),
        sql: sql.into(),
        interface: Interface::Usual,
        tolerance: 0.0,
        has_grant: false,
        view: None,
    }
}

impl Case {
    /// The view has a row for each hour and `key`. It cannot cut a window within an hour, so it is only timed.
    fn view(self, key: &str, states: &str, read: &'static str) -> Self {
        let fill = format!("SELECT toStartOfHour(requests.at) AS at, {key} AS k, {states} FROM requests GROUP BY 1, 2");
        Self { view: Some((fill, read)), ..self }
    }
}

fn series(product: Product) -> Case {
    let bucket = product.either("toStartOfTenMinutes(at)", "date_bin('10 minutes', at, '2001-01-01')");
    let sql =
        format!("SELECT {bucket}, region, count(*), sum(bytes) FROM requests WHERE $24h GROUP BY 1, 2 ORDER BY 1, 2");
    case("time series of 1,740 rows", &sql).view(
        "(toStartOfTenMinutes(requests.at), region)",
        "countState() AS n, sumState(bytes) AS s",
        "SELECT k.1, k.2, countMerge(n), sumMerge(s) FROM hours WHERE $24h GROUP BY k ORDER BY k",
    )
}

/// One query through each of the store's interfaces.
pub fn interfaces(product: Product) -> Vec<Case> {
    let mut formats = Vec::from_iter(FORMATS.map(|name| (name, Interface::Format(name))));
    formats.push(("JSON in gzip", Interface::Gzip("JSON")));
    let extended = |in_binary| Interface::Extended { in_binary };
    let protocols =
        vec![("simple", Interface::Usual), ("extended", extended(false)), ("extended, binary", extended(true))];
    let each = |(name, interface): (&str, _)| Case { name: name.into(), interface, view: None, ..series(product) };
    product.either(formats, protocols).into_iter().map(each).collect()
}

pub fn queries(product: Product) -> Vec<Case> {
    let percentile = product.either("quantile(0.9)(took)", "percentile_cont(0.9) WITHIN GROUP (ORDER BY took)");
    let percentile = format!("SELECT region, {percentile} FROM requests WHERE $24h GROUP BY 1 ORDER BY 1");
    vec![
        case("top 25 keys by sum", "SELECT client, sum(bytes) FROM requests WHERE $24h GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 25")
            .view("client", "sumState(bytes) AS s", "SELECT k, sumMerge(s) FROM hours WHERE $24h GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 25"),
        case(
            "top 100 keys by count, filtered, 6 h",
            "SELECT client, count(*) FROM requests WHERE $6h AND region IN (1, 4, 7) GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100",
        )
        .view(
            "if(region IN (1, 4, 7), client, '')",
            "countState() AS n",
            "SELECT k, countMerge(n) FROM hours WHERE $6h AND k != '' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 100",
        ),
        case(
            "top 10 keys by average, with HAVING",
            "SELECT client, avg(bytes) FROM requests WHERE $24h GROUP BY 1 HAVING count(*) >= 20 ORDER BY 2 DESC, 1 LIMIT 10",
        )
        .view(
            "client",
            "avgState(bytes) AS a, countState() AS n",
            "SELECT k, avgMerge(a) FROM hours WHERE $24h GROUP BY 1 HAVING countMerge(n) >= 20 ORDER BY 2 DESC, 1 LIMIT 10",
        ),
        case(
            "count of the keys above a threshold",
            "SELECT count(*) FROM (SELECT client FROM requests WHERE $24h GROUP BY 1 HAVING count(*) > 500) AS busy",
        )
        .view("client", "countState() AS n", "SELECT count() FROM (SELECT k FROM hours WHERE $24h GROUP BY 1 HAVING countMerge(n) > 500)"),
        case("grouped distinct count", DISTINCT).view(
            "region",
            "uniqExactState(client) AS u",
            "SELECT k, uniqExactMerge(u) FROM hours WHERE $24h GROUP BY 1 ORDER BY 1",
        ),
        Case { tolerance: 0.01, has_grant: true, ..case("grouped distinct count, 1% grant", DISTINCT) }.view(
            "region",
            "uniqCombinedState(client) AS u",
            "SELECT k, uniqCombinedMerge(u) FROM hours WHERE $24h GROUP BY 1 ORDER BY 1",
        ),
        // ClickHouse's own quantile is that of a sample.
        Case { tolerance: product.either(0.15, 0.0), ..case("grouped percentile", &percentile) }.view(
            "region",
            "quantileState(0.9)(took) AS q",
            "SELECT k, quantileMerge(0.9)(q) FROM hours WHERE $24h GROUP BY 1 ORDER BY 1",
        ),
        series(product),
        case(
            "pages by share of errors",
            "SELECT page, 1000 * count(*) FILTER (WHERE status >= 400) / count(*), min(took) FROM requests WHERE $24h \
             GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20",
        )
        .view(
            "page",
            "countIfState(status >= 400) AS e, countState() AS n, minState(took) AS t",
            "SELECT k, 1000 * countIfMerge(e) / countMerge(n), minMerge(t) FROM hours WHERE $24h GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 20",
        ),
        case(
            "join of a day with its last hour",
            "SELECT a.page, a.s, b.s FROM (SELECT page, sum(bytes) AS s FROM requests WHERE $24h GROUP BY 1) AS a \
             JOIN (SELECT page, sum(bytes) AS s FROM requests WHERE $1h GROUP BY 1) AS b ON a.page = b.page ORDER BY 3 DESC, 1 LIMIT 30",
        )
        .view(
            "page",
            "sumState(bytes) AS b",
            "SELECT a.k, a.s, c.s FROM (SELECT k, sumMerge(b) AS s FROM hours WHERE $24h GROUP BY 1) AS a \
             JOIN (SELECT k, sumMerge(b) AS s FROM hours WHERE $1h GROUP BY 1) AS c ON a.k = c.k ORDER BY 3 DESC, 1 LIMIT 30",
        ),
        case("totals of one key", "SELECT count(*), sum(bytes), max(took) FROM requests WHERE $24h AND client = 'client-7'").view(
            "client = 'client-7'",
            "countState() AS n, sumState(bytes) AS s, maxState(took) AS t",
            "SELECT countMerge(n), sumMerge(s), maxMerge(t) FROM hours WHERE $24h AND k",
        ),
        // Its result is nearly as large as what it reads, so panes suit it badly.
        case("every key of the last hour", "SELECT client, count(*) FROM requests WHERE $1h GROUP BY 1 ORDER BY 1").view(
            "client",
            "countState() AS n",
            "SELECT k, countMerge(n) FROM hours WHERE $1h GROUP BY 1 ORDER BY 1",
        ),
    ]
}

//! With thousands of groups, only those that can reach the result are decoded.

use anyhow::Result;

use crate::setup::{Pair, config, sql};

#[test]
fn filters_and_limits_over_many_groups_lose_no_row() -> Result<()> {
    let pair = Pair::start(config())?;
    pair.forwarded(
        sql("SELECT price, intDiv(1, min(port)) FROM flows WHERE $W GROUP BY 1 ORDER BY max(delta), price LIMIT 1"),
        "store-verdict",
    )?;
    pair.all_by_panes(
        "SELECT price, max(port) AS m FROM flows WHERE $W GROUP BY price ORDER BY m DESC, price LIMIT 7 OFFSET 3
        SELECT price, min(bytes) AS m FROM flows WHERE $W GROUP BY price ORDER BY m NULLS FIRST, price DESC LIMIT 5
        SELECT price, avg(latency) AS m FROM flows WHERE $W GROUP BY price HAVING count() > 1 ORDER BY m, price LIMIT 2500
        SELECT price, sum(port) / min(port) AS m FROM flows WHERE $W GROUP BY price ORDER BY m DESC, price LIMIT 9
        SELECT host, delta, max(latency) FROM flows WHERE $W GROUP BY 1, 2 HAVING delta + count() > 990 ORDER BY 3, 1, 2 LIMIT 9
        SELECT host, delta, count() FROM flows WHERE $W GROUP BY 1, 2 HAVING count() > 2 ORDER BY 1 DESC, 2 LIMIT 9
        SELECT port, price, max(delta) AS m FROM flows WHERE $W GROUP BY 1, 2 ORDER BY m, 1, 2 LIMIT 2 BY port
        SELECT count(), sum(n) FROM (SELECT price, count() AS n FROM flows WHERE $W GROUP BY 1 HAVING n > 1)
        WITH g AS (SELECT price, max(delta) AS m FROM flows WHERE $W GROUP BY 1) SELECT count() FROM g WHERE m > 900 AND m < (SELECT max(m) FROM g)
        SELECT host, delta, uniqExact(region) AS n FROM flows WHERE $W GROUP BY 1, 2 ORDER BY n DESC, 1, 2 LIMIT 9",
    )
}

#[test]
fn a_distinct_count_skips_null_and_keeps_groups_without_values() -> Result<()> {
    Pair::start(config())?.all_by_panes(
        "SELECT port, uniqExact(bytes), uniqExactIf(host, port > 3 AND delta > 900) FROM flows WHERE $W GROUP BY 1 ORDER BY 1
        SELECT region, count(DISTINCT time) FROM flows WHERE $W GROUP BY 1 ORDER BY 1
        SELECT uniqExact(region), uniqExactIf(host, port > 99) FROM flows WHERE $W
        SELECT uniqExact(host) FROM flows WHERE $W AND port > 99",
    )
}

//! Files as people save them, and the queries that they must give.

use serde_json::json;

use super::*;
use crate::model::Value;
use crate::trial::When;

/// 2023-11-14 22:13:20 UTC.
const NOW: Time = 1_700_000_000_000;

/// Has the zones `east` and `we.st`, whose pods are named after the selector that asks for them.
struct Zones;

impl Stores for Zones {
    fn prometheus(&self, path: &str, parameters: &[(&str, &str)]) -> anyhow::Result<Json> {
        match (path, parameters.last()) {
            ("/api/v1/label/zone/values", _) => Ok(json!(["east", "we.st"])),
            ("/api/v1/label/pod/values", Some(("match[]", r#"up{zone=~"(east|we\\.st)"}"#))) => {
                Ok(json!(["p-2", "p-10"]))
            }
            ("/api/v1/query", _) => {
                Ok(json!({"resultType": "vector", "result": [{"metric": {"job": "db"}, "value": [1, "7"]}]}))
            }
            _ => bail!("no page {path} {parameters:?}"),
        }
    }

    fn rows(&self, _: &Query) -> anyhow::Result<Rows> {
        let rows = ["east", "o'hare"].map(|zone| vec![Value::text(zone)]).into();
        Ok(Rows { columns: vec![("zone".into(), "String".into())], rows })
    }
}

fn entries(text: &str, variables: &[(&str, &str)]) -> anyhow::Result<Vec<Entry>> {
    let variables = &Vec::from_iter(variables.iter().map(|&(name, value)| (name.into(), value.into())));
    let (from, to, sql_store) = (None, None, Some(Store::Postgres));
    parse(
        text,
        false,
        &Setting { now: NOW, from, to, variables, points: 1000, scrape_interval: 15_000, sql_store, stores: &Zones },
    )
}

/// Each name and query, or the cause after `!`.
fn lines(text: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let line =
        |Entry { name, query }| format!("{name}: {}", query.map_or_else(|cause| format!("! {cause}"), |it| it.text));
    entries(text, variables).unwrap().into_iter().map(line).collect()
}

fn filled(kind: &str, target: Json, variables: Json) -> String {
    let panel = json!({"title": "p", "datasource": {"type": kind}, "targets": [target]});
    let dashboard =
        json!({"panels": [panel], "templating": {"list": variables}, "time": {"from": "now-1d", "to": "now"}});
    lines(&dashboard.to_string(), &[]).concat()["p: ".len()..].into()
}

#[test]
fn rows_repeats_libraries_and_mixed_sources_of_a_shared_export() {
    let ask = |expr: &str| json!([{"expr": expr}]);
    let dashboard = json!({
        "__inputs": [
            {"name": "DS", "type": "datasource", "pluginId": "prometheus"},
            {"name": "LOGS", "type": "datasource", "pluginId": "loki"},
            {"name": "VAR_JOB", "type": "constant", "value": "api"},
        ],
        "__elements": {"u1": {"model": {"title": "Shared", "targets": ask("shared")}}},
        "templating": {"list": [
            {"name": "pod", "type": "query", "query": {"query": "label_values(up{zone=~\"$zone\"}, pod)"}, "sort": 4,
             "current": {"value": "gone"}},
            {"name": "zone", "type": "query", "datasource": "${DS}", "query": "label_values(zone)", "current": {}, "includeAll": true},
            {"name": "job", "type": "constant", "query": "${VAR_JOB}"},
        ]},
        "panels": [
            {"type": "text", "targets": [{"refId": "A", "datasource": {"type": "datasource"}}]},
            {"title": "Top", "datasource": "${DS}", "targets": ask("m{job=\"[[job]]\",pod=\"${pod}\"}")},
            {"type": "row", "title": "Shut", "collapsed": true, "panels": [
                {"libraryPanel": {"uid": "u1"}},
                {"title": "Lost", "libraryPanel": {"uid": "u2"}},
                {"title": "Logs", "datasource": {"uid": "${LOGS}"}, "targets": ask("{a=\"b\"}")},
            ]},
            {"type": "row", "title": "Zone $zone", "repeat": "zone", "panels": []},
            {"title": "Load", "targets": ask("load{zone=~\"$zone\"}")},
            {"title": "Copy", "repeatPanelId": 3, "targets": ask("copy")},
            {"type": "row", "title": "Last"},
            {"title": "Mixed", "datasource": {"type": "datasource", "uid": "-- Mixed --"}, "targets": [
                {"refId": "A", "datasource": {"type": "prometheus"}, "expr": "read", "hide": true},
                {"refId": "B", "datasource": {"type": "prometheus"}, "expr": "unread", "hide": true},
                {"refId": "C", "datasource": {"type": "postgres"}, "rawSql": "SELECT $__timeTo()"},
                {"refId": "D", "datasource": {"type": "__expr__"}, "expression": "$A * 2"},
            ]},
        ],
    });
    let expected = [
        r#"Top: m{job="api",pod="p-10"}"#,
        "Shut / Shared: shared",
        "Shut / Lost: ! the export lacks this library panel; export the dashboard for another instance",
        "Shut / Logs: ! its data source is loki",
        r#"Zone east / Load: load{zone=~"east"}"#,
        r#"Zone we.st / Load: load{zone=~"we\\.st"}"#,
        "Last / Mixed / A: read",
        "Last / Mixed / B: ! it is hidden",
        "Last / Mixed / C: SELECT '2023-11-14T22:13:20Z'",
        "Last / Mixed / D: ! Grafana evaluates this expression itself",
    ];
    let config_map = json!({"kind": "ConfigMap", "data": {"board.json": dashboard.to_string()}});
    for file in [
        dashboard.to_string(),
        format!("```json\n// Ours\n{dashboard:#}\n```"),
        json!({"dashboard": dashboard, "meta": {}}).to_string(),
        serde_norway::to_string(&config_map).unwrap(),
    ] {
        assert_eq!(lines(&file, &[]), expected);
    }
    assert_eq!(lines(&dashboard.to_string(), &[("pod", "mine"), ("job", "x")])[0], r#"Top: m{job="x",pod="mine"}"#);
}

#[test]
fn tabs_rows_and_variables_of_the_second_schema() {
    let panel = |title: &str, query: Json, hidden: bool| {
        let queries = json!([{"kind": "PanelQuery", "spec": {"refId": "A", "hidden": hidden, "query": query}}]);
        json!({"kind": "Panel", "spec": {"title": title, "data": {"spec": {"queries": queries, "queryOptions": {"interval": "5m"}}}}})
    };
    let query =
        json!({"kind": "DataQuery", "group": "prometheus", "spec": {"expr": "rate(m{z=\"$zone\"}[$__interval]) > $n"}});
    let item = |name: &str| json!({"spec": {"element": {"kind": "ElementReference", "name": name}}});
    let items = json!({"kind": "AutoGridLayout", "spec": {"items": [item("b"), item("a")]}});
    let rows = json!({"spec": {"rows": [{"spec": {"title": "R", "repeat": {"value": "n"}, "layout": items}}]}});
    let dashboard = json!({"apiVersion": "dashboard.grafana.app/v2beta1", "kind": "Dashboard", "spec": {
        "elements": {"a": panel("A", query, false), "b": panel("B", json!({"kind": "prometheus", "spec": {"expr": "$__range"}}), false)},
        "layout": {"kind": "TabsLayout", "spec": {"tabs": [{"spec": {"title": "T", "layout": rows}}]}},
        "timeSettings": {"from": "now-2h", "to": "now"},
        "variables": [
            {"kind": "QueryVariable", "spec": {"name": "zone", "current": {"text": "", "value": ""}, "refresh": "onDashboardLoad",
                "query": {"kind": "DataQuery", "group": "prometheus", "spec": {"query": "label_values(zone)"}}}},
            {"kind": "CustomVariable", "spec": {"name": "n", "query": "1, Two : 2, 3", "multi": true, "current": {"value": ["1", "2"]}}},
        ],
    }});
    let expected = [
        "T / R / B: 7200s",
        "T / R / B: 7200s",
        r#"T / R / A: rate(m{z="east"}[5m]) > 1"#,
        r#"T / R / A: rate(m{z="east"}[5m]) > 2"#,
    ];
    assert_eq!(lines(&dashboard.to_string(), &[]), expected);
}

#[test]
fn steps_and_intervals_follow_the_panel() {
    let ask = |panel: Json, target: Json| {
        let (mut panel, mut target) = (panel, target);
        target["expr"] = "$__interval ${__interval_ms} $__rate_interval $__range_s".into();
        panel["targets"] = json!([target]);
        let dashboard = json!({"rows": [{"panels": [panel]}], "time": {"from": "now-1d", "to": "now"}});
        let queries = entries(&dashboard.to_string(), &[]).unwrap().into_iter().map(|entry| entry.query.unwrap());
        Vec::from_iter(queries.map(|query| (query.text, query.when.unwrap())))
    };
    let range = |from: Time, to: Time, step| When::aligned(NOW - from * 1000, NOW - to * 1000, step);
    assert_eq!(ask(json!({}), json!({})), [("1m 60000 75s 86400".into(), range(86_400, 0, 60_000))]);
    assert_eq!(ask(json!({}), json!({"interval": "2m", "intervalFactor": 2}))[0].0, "4m 240000 480s 86400");
    assert_eq!(ask(json!({"maxDataPoints": 24}), json!({}))[0].0, "1h 3600000 3615s 86400");
    let shifted = ask(json!({"timeFrom": "1h", "timeShift": "1d"}), json!({"instant": true, "range": true}));
    let times = Vec::from_iter(shifted.iter().map(|(_, when)| *when));
    assert_eq!(times, [range(90_000, 86_400, 15_000), When::At { time_ms: NOW - 86_400_000 }]);
}

#[test]
fn each_kind_of_variable_gets_its_value() {
    let variables = json!([
        {"name": "all", "type": "custom", "query": "a,b", "includeAll": true, "allValue": ".+", "current": {"value": ["$__all"]}},
        {"name": "auto", "type": "interval", "auto_count": 30, "auto_min": "10s", "current": {"value": "$__auto_interval_auto"}},
        {"name": "typed", "type": "textbox", "query": "x", "current": {"value": "say \"hi\""}},
        {"name": "job", "type": "query", "query": "query_result(up)", "regex": "/job=\"([^\"]+)/"},
        {"name": "saved", "type": "query", "query": "label_values(down)", "current": {"value": "kept"}},
        {"name": "lost", "type": "query", "query": "label_values(down)"},
        {"name": "loop", "type": "constant", "query": "$loop"},
    ]);
    let fill = |expr: &str| filled("prometheus", json!({"expr": expr}), variables.clone());
    assert_eq!(
        fill(r#"$all ${all:text} $auto "$typed" $job $saved "$1" ${__to:date:YYYY}"#),
        r#".+ All 1h "say \"hi\"" db kept "$1" 2023"#
    );
    for (expr, cause) in
        [("$lost", "--var lost=VALUE"), ("$loop", "refers to itself"), ("m > $typo", "--var typo=VALUE")]
    {
        assert!(fill(expr).starts_with('!') && fill(expr).contains(cause), "{}", fill(expr));
    }
}

#[test]
fn sql_macros_expand_as_each_source_has_them() {
    let variables = json!([
        {"name": "zone", "type": "query", "query": "SELECT zone FROM t", "includeAll": true, "multi": true},
        {"name": "host", "type": "textbox", "query": "h1"},
    ]);
    let fill = |kind, text: &str| {
        let target = json!({"rawSql": text, "query": text, "database": "db", "table": "my-t", "dateTimeColDataType": "at", "round": "1m"});
        filled(kind, target, variables.clone())
    };
    assert_eq!(
        fill("postgres", "SELECT $__timeGroup(at, $__interval, 0), n FROM t WHERE $__timeFilter(at) AND z IN ($zone)"),
        "SELECT floor(extract(epoch from at)/60)*60 AS \"time\", n FROM t \
         WHERE at BETWEEN '2023-11-13T22:13:20Z' AND '2023-11-14T22:13:20Z' AND z IN ('east','o''hare')"
    );
    assert_eq!(
        fill(
            "grafana-clickhouse-datasource",
            "SELECT $__timeInterval(f(a, b)) WHERE $__conditionalAll(z IN ($zone), $zone) \
            AND $__conditionalAll(h = '$host', ${host}) AND $__timeFilter_ms(at) -- $__timeFilter("
        ),
        "SELECT toStartOfInterval(toDateTime(f(a, b)), INTERVAL 60 second) WHERE 1=1 AND h = 'h1' AND \
         at >= fromUnixTimestamp64Milli(1699913600000) AND at <= fromUnixTimestamp64Milli(1700000000000) -- $__timeFilter("
    );
    assert_eq!(
        fill(
            "vertamedia-clickhouse-datasource",
            "SELECT $timeSeries FROM $table WHERE $timeFilter $conditionalTest(AND h = '$host', $host)"
        ),
        "SELECT (intDiv(toUInt32(at), 60) * 60) * 1000 FROM db.`my-t` \
         WHERE at >= toDateTime(1699913580) AND at <= toDateTime(1699999980) AND h = 'h1'"
    );
    assert_eq!(fill("postgres", "SELECT $__timeGroup(at)"), "! $__timeGroup takes 2 or more arguments");
}

#[test]
fn rules_are_found_in_files_resources_and_the_api() {
    let groups = "groups:\n- name: g\n  rules:\n  - &first\n    record: a\n    expr: |\n      sum(m)\n  - <<: *first\n    record: b\n  - alert: On\n    expr: 1\n";
    let resource = format!("---\nkind: Service\n---\nkind: PrometheusRule\nspec:\n  {}", groups.replace('\n', "\n  "));
    let rule = |name, query| json!({"name": name, "query": query});
    let api = json!({"data": {"groups": [{"name": "g", "rules": [rule("a", "sum(m)"), rule("b", "sum(m)"), rule("On", "1")]}]}});
    for file in [groups, &resource, &api.to_string()] {
        assert_eq!(lines(file, &[]), ["g / a: sum(m)", "g / b: sum(m)", "g / On: 1"]);
    }
}

#[test]
fn a_query_log_gives_each_query_once_at_the_present_and_the_costliest_first() {
    let record = |start: &str, end: &str, step| {
        json!({"params": {"query": "up", "start": format!("2020-01-01T{start}Z"), "end": format!("2020-01-01T{end}Z"), "step": step},
            "stats": {"timings": {"evalTotalTime": 0.5}}})
    };
    let (instant, range) = (record("01:00:00.5", "01:00:00.5", 0), record("01:00:00", "02:00:00", 60));
    let log = format!("{instant}\npod-1 | {range}\n{:#}\n{{\"params\":{{\"qu", record("03:00:00", "04:00:00", 60));
    let found = Vec::from_iter(entries(&log, &[]).unwrap().into_iter().map(|entry| entry.query.map(|it| it.when).ok()));
    let expected = [When::At { time_ms: NOW }, When::aligned(NOW - 3_600_000, NOW, 60_000)];
    assert_eq!(found, [Some(Some(expected[1])), Some(Some(expected[0])), None]);
    let reordered = r#"{"params":{"step":0,"query":"up","end":"2020-01-01T01:00:00Z","start":"2020-01-01T01:00:00Z"}}"#;
    assert_eq!(lines(reordered, &[]), ["line 1: up"]);
}

#[test]
fn a_text_is_split_where_its_queries_end() {
    let promql = "# it's a list\nup\n{a=\"#;\"} # note\nsum by (a)\n(\n  m\n)\n  / n\nm and\n  n\n\n-m\nupdate > 1\n";
    let expected = [
        "line 2: up",
        "line 3: {a=\"#;\"} # note",
        "line 4: sum by (a)\n(\n  m\n)\n  / n",
        "line 9: m and\n  n",
        "line 12: -m",
        "line 13: update > 1",
    ];
    assert_eq!(lines(promql, &[]), expected);
    let sql = "-- don't\nSELECT ';'\n\nFROM t\nWITH a AS (\nSELECT 1)\nSELECT 2\nUNION ALL\nSELECT 3;;\nDO $f$ a; SELECT b(); $f$;\nrate(m[1m])";
    let expected = [
        "line 2: SELECT ';'\n\nFROM t",
        "line 5: WITH a AS (\nSELECT 1)\nSELECT 2\nUNION ALL\nSELECT 3",
        "line 10: ! it may write: it is no SELECT",
        "line 11: rate(m[1m])",
    ];
    assert_eq!(lines(sql, &[]), expected);
}

#[test]
fn a_file_of_another_kind_or_a_broken_one_names_the_cause() {
    for (text, cause) in [
        ("{\"panels\": [", "JSON"),
        ("groups:\n- a\n b: [", "YAML"),
        ("scrape_configs: []", "expected a Grafana dashboard"),
    ] {
        let error = format!("{:#}", entries(text, &[]).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn no_text_makes_the_readers_panic(
        text in r"(SELECT | FROM | WHERE |\$|\$__timeFilter|\$rate|\$lttb|\$columns|\$conditionalTest|\$zone|[(),;'é\\\n#{}]|--|/\*|\[\[| a){0,14}",
    ) {
        let _ = entries(&text, &[]);
        for kind in ["prometheus", "postgres", "grafana-clickhouse-datasource", "vertamedia-clickhouse-datasource"] {
            filled(kind, json!({"expr": text, "rawSql": text, "query": text}), json!([{"name": "zone", "type": "textbox"}]));
        }
    }
}

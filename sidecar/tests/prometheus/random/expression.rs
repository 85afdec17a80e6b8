//! Writes random, well-typed PromQL whose answer does not hang on rounding or on ties.
//!
//! An *exact* expression has the same bits however it is summed, so it may be compared, rounded or counted. A
//! *rounded* one may differ in its last bits, so it feeds only continuous operations. A ranking may break ties either
//! way, so it is outermost, or its labels are aggregated away.

use fastrand::Rng;
use transom_harness::{Time, secs};

use super::data::{APPS, SPAN, ZONES};

const MAX_DEPTH: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Precision {
    Exact,
    Rounded,
}

use Precision::{Exact, Rounded};

pub struct Generator {
    rng: Rng,
}

impl Generator {
    pub fn new(rng: Rng) -> Generator {
        Generator { rng }
    }

    pub fn query(&mut self) -> String {
        let depth = self.rng.u32(..=MAX_DEPTH);
        match self.rng.u8(..16) {
            0..3 => {
                let (rank, grouping) = (self.pick(&["topk", "bottomk"]), self.grouping());
                format!("{rank}{grouping}({}, {})", self.rng.u8(1..5), self.vector(Rounded, depth))
            }
            3 => format!("{}({})", self.pick(&["sort", "sort_desc"]), self.vector(Rounded, depth)),
            4 => {
                // These magnify their input, or its errors, too much to be operands.
                let function = self.pick(&["stdvar", "exp", "ln", "sqrt", "log2", "sin", "atan", "hour", "scalar"]);
                format!("{function}({})", self.vector(Exact, depth))
            }
            5..8 => self.vector(Exact, depth),
            _ => self.vector(Rounded, depth),
        }
    }

    /// A vector that is at least as precise as asked.
    fn vector(&mut self, precision: Precision, depth: u32) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            return if self.rng.u8(..4) == 0 { self.selector("") } else { self.window(precision) };
        };
        match self.rng.u8(..12) {
            0..3 => self.aggregation(precision, depth),
            3..5 => self.arithmetic(precision, depth),
            5 => {
                let (left, right) = (self.vector(precision, depth), self.vector(precision, depth));
                let matching = self.pick(&["", "", " on (app)", " on ()", " ignoring (pod)"]);
                format!("({left} {}{matching} {right})", self.pick(&["and", "or", "or", "unless"]))
            }
            6 => self.subquery(precision, depth),
            7 => self.relabelled(precision, depth),
            8 => {
                let operand = self.vector(precision, depth);
                self.pick(&["abs(#)", "(-#)", "clamp(#, -5, 60)", "clamp_min(#, 2)", "clamp_max(#, 40)"])
                    .replace('#', &operand)
            }
            9 if precision == Rounded => self.histogram(),
            _ => self.discontinuous(depth),
        }
    }

    fn selector(&mut self, range: &str) -> String {
        let metric = self.pick(&["level", "level", "events_total", "events_total", "odd"]);
        format!("{metric}{}{range}{}", self.matchers(), self.modifiers())
    }

    fn matchers(&mut self) -> String {
        let (zone, app) = (self.pick(&ZONES), self.pick(&APPS));
        match self.rng.u8(..12) {
            0 => format!(r#"{{zone="{zone}"}}"#),
            1 => format!(r#"{{zone!="{zone}"}}"#),
            2 => format!(r#"{{app=~"{app}|c.*"}}"#),
            3 => format!(r#"{{app!~"{app}",zone=~"{zone}|"}}"#),
            4 => format!(r#"{{pod=~"p[0-{}]"}}"#, self.rng.u8(..7)),
            _ => String::new(),
        }
    }

    fn modifiers(&mut self) -> String {
        match self.rng.u8(..20) {
            0..3 => format!(" offset {}", self.pick(&["1ms", "45s", "10m", "1h", "-30s", "-20m"])),
            3 => format!(" @ {}", Time::ORIGIN + secs(self.rng.u64(..SPAN.as_secs()))),
            4 => format!(" @ {}", self.pick(&["start()", "end()", "end() offset 5m"])),
            _ => String::new(),
        }
    }

    fn range(&mut self) -> String {
        match self.rng.u8(..4) {
            0 => format!("[{}s]", self.rng.u32(1..10_000)),
            _ => format!("[{}]", self.pick(&["30s", "1m", "5m", "17m", "1h", "1h1ms", "2h", "4h30m"])),
        }
    }

    fn window(&mut self, precision: Precision) -> String {
        let range = self.range();
        let samples = self.selector(&range);
        self.over(precision, &samples)
    }

    /// A function over a range of exact samples.
    fn over(&mut self, precision: Precision, samples: &str) -> String {
        let call = match precision {
            Rounded if self.rng.u8(..4) > 0 => self.pick(&[
                "rate(#)",
                "rate(#)",
                "increase(#)",
                "increase(#)",
                "delta(#)",
                "irate(#)",
                "deriv(#)",
                "predict_linear(#, 300)",
                "avg_over_time(#)",
                "stddev_over_time(#)",
                "quantile_over_time(0.5, #)",
                "quantile_over_time(0.93, #)",
            ]),
            _ => self.pick(&[
                "sum_over_time(#)",
                "sum_over_time(#)",
                "count_over_time(#)",
                "min_over_time(#)",
                "max_over_time(#)",
                "last_over_time(#)",
                "present_over_time(#)",
                "changes(#)",
                "resets(#)",
                "idelta(#)",
            ]),
        };
        call.replace('#', samples)
    }

    fn subquery(&mut self, precision: Precision, depth: u32) -> String {
        let range = self.pick(&["[5m:1m]", "[10m:47s]", "[20m:]", "[1h:7m]", "[2m:5m]"]);
        let modifiers = self.modifiers();
        if precision == Rounded && self.rng.bool() {
            let function = self.pick(&["avg_over_time", "max_over_time", "sum_over_time", "last_over_time"]);
            return format!("{function}(({}){range}{modifiers})", self.vector(Rounded, depth));
        }
        let samples = format!("({}){range}{modifiers}", self.vector(Exact, depth));
        self.over(precision, &samples)
    }

    fn grouping(&mut self) -> &'static str {
        self.pick(&["", " by (app) ", " by (zone) ", " by (zone, app) ", " without (pod) ", " without (app, zone) "])
    }

    fn aggregation(&mut self, precision: Precision, depth: u32) -> String {
        let grouping = self.grouping();
        match (self.rng.u8(..8), precision) {
            (0, Rounded) => format!("avg{grouping}({})", self.vector(Rounded, depth)),
            (1, Rounded) => format!("stddev{grouping}({})", self.vector(Exact, depth)),
            (2, Rounded) => format!("quantile{grouping}(0.7, {})", self.vector(Rounded, depth)),
            (3, _) => format!("{}{grouping}({})", self.pick(&["count", "group"]), self.vector(Rounded, depth)),
            (4, _) => format!("sum{grouping}(topk{grouping}(2, {}))", self.vector(precision, depth)),
            _ => format!("{}{grouping}({})", self.pick(&["sum", "sum", "min", "max"]), self.vector(precision, depth)),
        }
    }

    fn arithmetic(&mut self, precision: Precision, depth: u32) -> String {
        let (left, sign) = (self.vector(precision, depth), self.pick(&["+", "-"]));
        match self.rng.u8(..7) {
            0 => format!("({left} {} {})", self.pick(&["+", "-", "*"]), self.pick(&["2", "0.5", "-3"])),
            1 => format!("({} {sign} {left})", self.pick(&["100", "(time() % 60 > bool 20)", "scalar(count(level))"])),
            2 => format!("({left} {sign} on (app) group_left max by (app) ({}))", self.vector(precision, depth)),
            3 => format!("(min by (zone) ({left}) {sign} on (zone) group_right () {})", self.vector(precision, depth)),
            4 if precision == Rounded => format!("({left} / (abs({}) + 1))", self.vector(Exact, depth)),
            _ => format!("({left} {sign} {})", self.vector(precision, depth)),
        }
    }

    fn relabelled(&mut self, precision: Precision, depth: u32) -> String {
        let call = self.pick(&[
            r#"label_replace(#, "zone", "z$1", "pod", "p([0-3])")"#,
            r#"label_replace(#, "app", "", "zone", "east")"#,
            r#"label_join(#, "place", "/", "zone", "app")"#,
        ]);
        call.replace('#', &self.vector(precision, depth))
    }

    fn histogram(&mut self) -> String {
        let buckets = format!("rate(wait_bucket{}{}{})", self.matchers(), self.range(), self.modifiers());
        let buckets = self.pick(&["#", "sum by (le) (#)", "sum by (app, le) (#)"]).replace('#', &buckets);
        format!("histogram_quantile({}, {buckets})", self.pick(&["0.05", "0.5", "0.7", "0.99"]))
    }

    /// An exact result that the least change to its operand could turn.
    fn discontinuous(&mut self, depth: u32) -> String {
        let operand = self.vector(Exact, depth);
        let comparison = self.pick(&[">", "<=", "!=", ">=", "> bool", "== bool", "< bool"]);
        match self.rng.u8(..8) {
            0..2 => format!("({operand} {comparison} {})", self.pick(&["0", "1", "20"])),
            2 => format!("(20 {comparison} {operand})"),
            3 => format!("({operand} {comparison} {})", self.vector(Exact, depth)),
            // Whether a zero has a sign can depend on the order of a minimum.
            4 => format!(r#"count_values("value", abs({operand}) % 3)"#),
            5 => {
                // The store ignores an offset beside `@` here, which Transom leaves to it.
                let selector = self.selector("");
                let selector =
                    selector.split_once(" offset").filter(|_| selector.contains('@')).map_or(&*selector, |cut| cut.0);
                format!("(absent({operand} > 50) or floor(timestamp({selector}) % 600))")
            }
            _ => self
                .pick(&["floor(#)", "ceil(#)", "round(#)", "round(#, 4)", "sgn(#)", "(# % 7)"])
                .replace('#', &operand),
        }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}

// What the admin listener sends. The Rust types are in src/proxy/admin and src/proxy/journal.

type Store = "prometheus" | "clickhouse" | "postgres";
type Route = "panes" | "steps" | "upstream";

interface Status {
  version: string;
  unix_seconds: number;
  uptime_seconds: number;
  mode: "accelerate" | "shadow" | "forward";
  stores: { store: Store; listen: string; upstream: string }[];
  pane_bytes: number;
  pane_capacity: number;
  store_reads: number;
  journal: { total: Period; unmeasured: number; periods: Period[]; period_seconds: number; queries: Line[] };
  reasons: Reason[];
  plugins: { name: string; kind: string; summary?: string; file?: string | null; fault: string | null }[];
  audits: { verdicts: Record<Finding["verdict"], number>; findings: Finding[] };
}

interface Period {
  at: number;
  saved_seconds: number;
  spent_seconds: number;
  routes: Partial<Record<Route, { count: number; median: number; p95: number }>>;
}

interface Excerpt {
  text: string;
  is_whole: boolean;
}

interface Line extends Excerpt {
  id: number;
  store: Store;
  route: Route;
  reason: string | null;
  answered: number;
  forwarded: number;
  failed: number;
  store_seconds: number | null;
  own_seconds: number | null;
  saved_seconds: number;
  spent_seconds: number;
  idle_seconds: number;
}

interface Reason {
  name: string;
  words: string;
  remedy: string;
  count: number;
  seconds: number;
}

interface Finding {
  unix_seconds: number;
  query: string;
  verdict: "agreed" | "disagreed" | "undecided";
  cause: string;
}

interface Installed {
  count: number;
  plans: Plan[];
}

interface Plan extends Excerpt {
  family: string;
  guarantee: string;
  bytes: number;
  idle_seconds: number;
  timelines: Timeline[];
}

interface Timeline {
  name: string;
  start: number;
  end: number;
  covered: number;
  lanes: { width_seconds: number | null; spans: [number, number][] }[];
}

interface Run {
  verdict: "same" | "estimate" | "unsure" | "differs" | "failed";
  detail?: string;
  build_seconds: number;
  label: { route: Route; reason: string | null; accuracy: string };
  store: Side;
  transom: Side;
  explanation: { candidates: Candidate[] } | null;
  answered_by: string | null;
  graphs: Record<string, PlanNode[]>;
}

interface Side {
  seconds: number;
  answer: { error?: string; series?: { data: PromData }; table?: Table };
}

type Sample = [number, string];
type PromData =
  | { resultType: "scalar" | "string"; result: Sample }
  | { resultType: "vector"; result: { metric: Record<string, string>; value?: Sample }[] }
  | { resultType: "matrix"; result: { metric: Record<string, string>; values?: Sample[] }[] };

interface Table {
  columns: string[];
  rows: (string | null)[][];
  count: number;
}

interface Candidate {
  name: string;
  outcome: "chosen" | "lost" | "rejected";
  why: string | null;
  ask_seconds?: number;
  pane_bytes?: number;
  accuracy?: string;
}

interface PlanNode {
  id: number;
  label: string;
  inputs: number[];
}

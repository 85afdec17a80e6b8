"""Lets one embedded engine be a shard of another, by speaking as much of the native protocol as `Distributed` needs.

An initiator asks a shard to stop at the states of a query's aggregates. The embedded engine cannot be told to, so the
query is rewritten to select those states. That works for the aggregates in `AGGREGATE`, on a cluster named `shards`.
"""

import json
import re
import struct
from collections.abc import Callable, Iterator
from socketserver import StreamRequestHandler, ThreadingTCPServer

# The oldest that today's initiator accepts, and the last before its packets gained many fields.
REVISION = 54429
BLOCK_INFO = b"\x01\x00\x02\xff\xff\xff\xff\x00"
LAST_DATA = b"\x02\x00" + BLOCK_INFO + b"\x00\x00"
QUERY, PING, TABLES_STATUS = 1, 4, 5
WITH_MERGEABLE_STATE = 1
AGGREGATE = re.compile(r"\b(count|sum|min|max|avg|any|uniqExact)(OrNull)?(If)?(?=\()")
CLAUSE = re.compile(r" (FROM|GROUP BY|HAVING|ORDER BY|LIMIT) ")

# Takes a statement and a format.
Engine = Callable[[str, str], bytes]


def number(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + number(value >> 7)


def string(text: str) -> bytes:
    return number(len(text.encode())) + text.encode()


def unquoted(sql: str) -> str:
    return re.sub(r"'(\\.|[^'\\])*'|`(\\.|[^`\\])*`", lambda found: "_" * len(found[0]), sql)


def outside(sql: str) -> str:
    """The text with all that is in quotes or parentheses blanked out."""
    depth, signs = 0, []
    for sign in unquoted(sql):
        depth -= sign == ")"
        signs.append("_" if depth else sign)
        depth += sign == "("
    return "".join(signs)


def clauses(sql: str) -> dict[str, str]:
    marks = list(CLAUSE.finditer(outside(sql)))
    ends = [mark.start() for mark in marks] + [len(sql)]
    rest = {mark[1]: sql[mark.end() : end] for mark, end in zip(marks, ends[1:], strict=True)}
    return {"SELECT": sql[: ends[0]]} | rest


def states(sql: str) -> Iterator[str]:
    for found in AGGREGATE.finditer(unquoted(sql)):
        rest = sql[found.end() :]
        yield f"{found[0]}State{rest[: outside(rest).index(')') + 1]}"


def mergeable(sql: str, engine: Engine) -> str:
    """The query for what the initiator expects, under the names that a plan of this engine's own gives that."""
    parts = clauses(sql)
    calls = dict.fromkeys(states(" ".join(parts.get(clause, "") for clause in ("SELECT", "HAVING", "ORDER BY"))))
    keys, partial, wanted = parts.get("GROUP BY"), sql, "Projection"
    if keys or calls:
        grouping = f" GROUP BY {keys}" if keys else ""
        partial = f"SELECT {', '.join(filter(None, [keys, *calls]))} FROM {parts['FROM']}{grouping}"
        sql, wanted = re.sub(r" FROM (\S+)", r" FROM cluster(shards, \1)", sql, count=1), "ReadFromRemote"
    step = json.loads(engine(f"EXPLAIN header = 1, json = 1, optimize = 0 {sql}", "TSVRaw"))[0]["Plan"]
    while wanted not in (step["Node Type"], step.get("Description")):
        step = step["Plans"][0]
    names = ", ".join("`{}`".format(re.sub(r"[\\`]", r"\\\g<0>", column["Name"])) for column in step["Header"])
    return f"SELECT * FROM ({partial}) AS partial ({names})"


def blocks(native: bytes) -> list[bytes]:
    """Each starts with its numbers of columns and rows, and then the first column's name and type."""
    start = re.match(rb"(.)[\x80-\xff]*[\0-\x7f](.{8})", native, re.DOTALL)
    if not start:
        return []
    return re.split(rb"(?=%s[\x80-\xff]*[\0-\x7f]%s)" % (re.escape(start[1]), re.escape(start[2])), native)[1:]


class Connection(StreamRequestHandler):
    disable_nagle_algorithm = True
    server: "Shard"

    def number(self) -> int:
        (byte,) = self.rfile.read(1)
        return byte if byte < 0x80 else byte & 0x7F | self.number() << 7

    def string(self) -> str:
        return self.rfile.read(self.number()).decode()

    def fields(self, kinds: str) -> list[object]:
        return [self.string() if kind == "s" else self.number() for kind in kinds]

    def handle(self) -> None:
        self.fields("nsnnnsss")
        self.wfile.write(b"\0" + string("ClickHouse") + b"\x1a\x01" + number(REVISION) + string("UTC") + b"\0\0")
        while packet := self.rfile.read(1):
            if packet[0] == PING:
                self.wfile.write(packet)
            elif packet[0] == TABLES_STATUS:
                tables = [string(self.string()) + string(self.string()) + b"\0" for _ in range(self.number())]
                self.wfile.write(b"\x09" + number(len(tables)) + b"".join(tables))
            elif packet[0] == QUERY:
                self.wfile.write(self.answer(*self.query()))

    def query(self) -> tuple[str, int]:
        over_tcp = self.fields("snsssn")[-1] == 1
        self.fields("sssnnnsn" if over_tcp else "s")
        while self.string():
            self.fields("ns")
        stage, _, sql, data = self.number(), self.number(), self.string(), b""
        while not data.endswith(LAST_DATA) and (byte := self.rfile.read(1)):
            data += byte
        return sql, stage

    def answer(self, sql: str, stage: int) -> bytes:
        try:
            if stage == WITH_MERGEABLE_STATE:
                sql = mergeable(sql, self.server.engine)
            native = self.server.engine(sql, "Native")
        except RuntimeError as error:
            code = int([*re.findall(r"Code: (\d+)", str(error)), "1002"][0])
            return b"\x02" + struct.pack("<i", code) + string("DB::Exception") + string(str(error)) + b"\0\0"
        return b"".join(b"\x01\0" + BLOCK_INFO + block for block in blocks(native)) + b"\x05"


class Shard(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, address: tuple[str, int], engine: Engine) -> None:
        super().__init__(address, Connection)
        self.engine = engine

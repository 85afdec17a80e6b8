"""Serves ClickHouse's embedded engine, which cannot listen, over HTTP and as a shard: front.py HOST PORT PORT.

SQL, settings, formats, grants and row policies are the engine's. Passwords, sessions and compressed requests are this
file's. A user's password is the content of the file `USER.password` in the working directory. If that has a
`tls.pem`, with a certificate and its key, HTTP is served over TLS.
"""

import base64
import gzip
import re
import ssl
import sys
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import chdb

from shard import Shard

ENGINE = f"{Path('data').resolve()}?config-file={Path('engine.xml').resolve()}"
OF_THE_EXCHANGE = re.compile(
    r"query(_id)?|user|password|database|default_format|wait_end_of_query|client_protocol_version|compress"
    r"|session_(id|timeout|check)|param_.*"
)
HEADERS = {"User": "user", "Key": "password", "Database": "database", "Format": "default_format"}
DENIED = {"497", "516"}

# Idle connections, by their session and the statements that set them up.
pools: defaultdict[tuple[str, ...], list[Any]] = defaultdict(list)


def check_password(user: str, password: str) -> None:
    file = Path(f"{user}.password")
    expected = file.read_text() if user.isidentifier() and file.exists() else None
    if password != ("" if user == "default" else expected):
        raise PermissionError("Code: 516. DB::Exception: Authentication failed")


def execute(sql: str, given: dict[str, str], form: str) -> bytes:
    user = given.get("user", "default")
    check_password(user, given.get("password", ""))
    setup = [] if user == "default" else [f"EXECUTE AS {user}"]
    setup.append(f"USE {given.get('database', 'default')}")
    setup += [f"SET {name} = '{value}'" for name, value in sorted(given.items()) if not OF_THE_EXCHANGE.fullmatch(name)]
    session = given.get("session_id")
    pool = pools[(user, session) if session else tuple(setup)]
    try:
        connection = pool.pop()
    except IndexError:
        connection = chdb.connect(ENGINE)
        for statement in setup:
            connection.query(statement)
    values = {name.removeprefix("param_"): value for name, value in given.items() if name.startswith("param_")}
    try:
        return bytes(connection.query(sql, form, params=values).bytes())
    finally:
        pool.append(connection)


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def content(self) -> bytes:
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        while self.headers.get("Transfer-Encoding") == "chunked":
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:size]
            if size == 0:
                break
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def given(self) -> dict[str, str]:
        given = dict(parse_qsl(urlsplit(self.path).query))
        given |= {name: value for key, name in HEADERS.items() if (value := self.headers[f"X-ClickHouse-{key}"])}
        if login := self.headers["Authorization"]:
            given["user"], _, given["password"] = base64.b64decode(login.split()[1]).decode().partition(":")
        return given

    def do_POST(self) -> None:
        given = self.given()
        sql = f"{given.get('query', '')}\n{self.content().decode(errors='replace')}".strip()
        named = re.findall(r"\sFORMAT\s+(\w+)", sql, re.IGNORECASE)
        form = named[-1] if named else given.get("default_format", "TabSeparated")
        status, headers = 200, {"X-ClickHouse-Timezone": given.get("session_timezone", "UTC")}
        try:
            body = execute(sql, given, form) if sql else b"Ok.\n"
        except (RuntimeError, PermissionError) as error:
            code = [*re.findall(r"Code: (\d+)", str(error)), "1002"][0]
            status, body = 403 if code in DENIED else 400, f"{error}\n".encode()
            headers["X-ClickHouse-Exception-Code"] = code
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, format: str, *args: object) -> None:
        """Logs nothing, since a URL may hold a password."""


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    host, http_port, shard_port = sys.argv[1:]
    # The engine shuts down when its last connection closes.
    with chdb.connect(ENGINE):
        shard = Shard((host, int(shard_port)), lambda sql, form: execute(sql, {}, form))
        Thread(target=shard.serve_forever, daemon=True).start()
        server = Server((host, int(http_port)), Front)
        if Path("tls.pem").exists():
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain("tls.pem")
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.serve_forever()

"""Prints what psycopg makes of a query with two time bounds: postgres_driver.py URL SQL FROM UNTIL."""

import sys
from datetime import datetime, timedelta

import psycopg

if __name__ == "__main__":
    url, sql, *times = sys.argv[1:]
    start, end = map(datetime.fromisoformat, times)
    with psycopg.connect(url, autocommit=True, options="-c transom.mode=wait") as connection:
        for binary in (False, True):
            # psycopg prepares a statement once it has run five times.
            for minutes in range(7):
                parameters = (start, end, timedelta(minutes=minutes), ["east", "it's"], 2.5)
                cursor = connection.execute(sql, parameters, binary=binary)
                print([(column.name, column.type_code) for column in cursor.description or []], cursor.statusmessage)
                print(cursor.fetchall())
                print("route", connection.execute("SELECT current_setting('transom.route', true)").fetchall())

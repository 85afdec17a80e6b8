"""Prints what the official Python driver makes of a query: driver.py URL SQL [NAME=VALUE...]."""

import sys

import clickhouse_connect

if __name__ == "__main__":
    url, sql, *bindings = sys.argv[1:]
    client = clickhouse_connect.get_client(dsn=url)
    result = client.query(
        sql,
        parameters=dict(binding.split("=", 1) for binding in bindings),
        transport_settings={"X-Transom-Mode": "wait"},
    )
    print(result.column_names, [of.name for of in result.column_types], result.result_rows)

"""Measures the time from a commit in PostgreSQL to the commit of its row in the view of `shop`.

Each transaction adds an order with three lines. Both times are PostgreSQL's own commit timestamps.
The exit status is 1 if the 99th percentile misses its target.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.postgres import Postgres
from harness.processes import Sandbox
from harness.shop import Shop

TARGET_MS, WARM_UP_SECONDS = 50, 3

ROWS = """CREATE SEQUENCE ids;
    INSERT INTO customers SELECT n, 'c' || n FROM generate_series(0, 9999) n;
    INSERT INTO products SELECT n, 100 + n FROM generate_series(0, 999) n"""
ORDER = """WITH new AS (
    INSERT INTO orders VALUES (nextval('ids'), (random() * 9999)::int) RETURNING id)
INSERT INTO order_lines SELECT 3 * id + n, id, (random() * 999)::int, 1 + n
FROM new, generate_series(0, 2) n"""
TIMES = """SELECT count(*), percentile_disc(0.5) WITHIN GROUP (ORDER BY ms),
    percentile_disc(0.99) WITHIN GROUP (ORDER BY ms), max(ms)
FROM (SELECT 1000 * extract(epoch FROM
        pg_xact_commit_timestamp(t.xmin) - pg_xact_commit_timestamp(o.xmin)) AS ms
    FROM orders o JOIN order_totals t ON t.order_id = o.id WHERE o.id > {first}) times"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=1000, help="transactions a second")
    parser.add_argument("--seconds", type=int, default=20)
    options = parser.parse_args()
    settings = ("wal_level=logical", "track_commit_timestamp=on", "shared_buffers=128MB")
    with (
        tempfile.TemporaryDirectory() as directory,
        Sandbox(Path(directory)) as sandbox,
        Postgres(sandbox, *settings) as postgres,
    ):
        shop, script = Shop(sandbox, postgres, "shop"), Path(directory) / "order.sql"
        shop.sql(ROWS)
        script.write_text(ORDER)
        shop.await_views(job := shop.start())
        load = [postgres.program("pgbench"), "--no-vacuum", "--client=4", "--protocol=prepared"]
        load += [f"--rate={options.rate}", f"--time={WARM_UP_SECONDS + options.seconds}"]
        subprocess.check_output([*load, f"--file={script}", postgres.url("shop")])
        shop.await_views(job)
        [row] = shop.sql(TIMES.format(first=WARM_UP_SECONDS * options.rate))
    count, median, p99, most = map(float, row.split("|"))
    print(f"{count / options.seconds:,.0f} transactions a second: median {median:.1f} ms, ", end="")
    print(f"p99 {p99:.1f} ms with a target of {TARGET_MS}, at most {most:.1f} ms")
    return int(p99 >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())

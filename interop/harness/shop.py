"""Runs the example `shop` on a database of its own."""

from harness import programs
from harness.postgres import Postgres
from harness.processes import Process, Sandbox, wait_until

TABLES = """
CREATE TABLE customers (id bigint PRIMARY KEY, name text);
CREATE TABLE products (id bigint PRIMARY KEY, cents bigint);
CREATE TABLE orders (id bigint PRIMARY KEY, customer_id bigint);
CREATE TABLE order_lines (
    id bigint PRIMARY KEY, order_id bigint, product_id bigint, quantity bigint);
CREATE VIEW right_totals AS
    SELECT o.id AS order_id, c.name AS customer, sum(l.quantity * p.cents) AS cents
    FROM orders o LEFT JOIN customers c ON c.id = o.customer_id
    JOIN order_lines l ON l.order_id = o.id JOIN products p ON p.id = l.product_id
    GROUP BY 1, 2"""

TOP = """SELECT row_number() OVER (ORDER BY cents DESC NULLS LAST, order_id), order_id, cents
    FROM order_totals ORDER BY 1 LIMIT 10"""


def same(one: str, other: str) -> str:
    """An expression that is true if two queries have the same rows."""
    return f"NOT EXISTS ((({one}) EXCEPT ({other})) UNION ALL (({other}) EXCEPT ({one})))"


TOP_IS_RIGHT = same(TOP, "SELECT rank, order_id, cents FROM top_orders")
TOTALS_ARE_RIGHT = same("TABLE right_totals", "SELECT order_id, customer, cents FROM order_totals")


class Shop:
    def __init__(self, sandbox: Sandbox, postgres: Postgres, database: str) -> None:
        self.sandbox, self.postgres, self.database = sandbox, postgres, database
        postgres.query("postgres", f"CREATE DATABASE {database}")
        self.sql(TABLES)

    def sql(self, statements: str) -> list[str]:
        return self.postgres.query(self.database, statements)

    def psql(self) -> Process:
        return self.sandbox.start("psql", self.postgres.psql(self.database))

    def start(self, *options: str, directory: str = "data") -> Process:
        url, data = self.postgres.url(self.database), self.sandbox.directory / directory
        command = [programs.built("shop"), f"--postgres={url}", f"--data-dir={data}", *options]
        return self.sandbox.start("shop", command)

    def await_views(self, job: Process) -> None:
        """Waits until they equal PostgreSQL's own answer."""
        exist = "SELECT to_regclass('order_totals') IS NOT NULL AND to_regclass('top_orders') > 0"
        wait_until("the views", lambda: self.sql(exist) == ["t"], job, interval=0.1)
        are_right = f"SELECT {TOTALS_ARE_RIGHT} AND {TOP_IS_RIGHT}"
        wait_until("right views", lambda: self.sql(are_right) == ["t"], job, interval=0.2)

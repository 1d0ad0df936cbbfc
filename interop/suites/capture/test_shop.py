"""The views of `shop` always show a state that the database really had."""

import random
import time

import pytest

from harness.brokers import ApacheKafka
from harness.postgres import Postgres
from harness.processes import Process, Sandbox, wait_until
from harness.shop import TOP_IS_RIGHT, Shop

ORDERS, PRODUCTS = 40, 6
# Lines come in pairs that cancel, so every state of the tables has totals that sum to zero.
INVARIANT = f"SELECT coalesce(sum(cents), 0), {TOP_IS_RIGHT} FROM order_totals \\watch 0.01\n"


def pairs(numbers: str, product: object, order: object) -> str:
    return (
        "INSERT INTO order_lines SELECT 2 * n + side, "
        f"(n * (1 + side * 6) + {order}) % {ORDERS}, {product}, (n % 9 + 1) * (1 - 2 * side) "
        f"FROM generate_series({numbers}) n, generate_series(0, 1) side ON CONFLICT DO NOTHING"
    )


def transaction(choices: random.Random) -> str:
    def key(count: int) -> str:
        return choices.choice(["NULL", *map(str, range(count))])

    pair, order, product = choices.randrange(700), choices.randrange(ORDERS), key(PRODUCTS + 1)
    row, price = choices.randrange(PRODUCTS), key(50)
    changes = [
        pairs(f"{pair}, {pair + 2}", product, order),
        f"DELETE FROM order_lines WHERE id / 2 = {pair}",
        f"UPDATE order_lines SET product_id = {product} WHERE id / 2 = {pair}",
        f"UPDATE order_lines SET order_id = {order} WHERE id = {pair}",
        f"UPDATE order_lines SET order_id = NULL, quantity = NULL WHERE id / 2 = {pair}",
        f"INSERT INTO products VALUES ({row}, {price}) "
        f"ON CONFLICT (id) DO UPDATE SET cents = {price}",
        f"DELETE FROM products WHERE id = {row} AND {choices.random() < 0.3}",
        f"DELETE FROM orders WHERE id = {order}; INSERT INTO orders VALUES ({order}, {key(9)})",
        f"UPDATE customers SET name = nullif('c{pair % 5}', 'c0') WHERE id = {row}",
    ]
    end = "ROLLBACK" if choices.random() < 0.1 else "COMMIT"
    return f"BEGIN; {'; '.join(choices.sample(changes, 3))}; {end}; SELECT pg_sleep(0.02);\n"


@pytest.fixture
def shop(sandbox: Sandbox, postgres: Postgres, name: str) -> Shop:
    shop = Shop(sandbox, postgres, name.replace("-", "_"))
    shop.sql(
        f"INSERT INTO orders SELECT n, n % 9 FROM generate_series(0, {ORDERS - 1}) n;"
        "INSERT INTO customers SELECT n, 'c' || n FROM generate_series(0, 6) n;"
        f"INSERT INTO products SELECT n, n + 1 FROM generate_series(0, {PRODUCTS - 1}) n;"
        + pairs("0, 500", f"n % {PRODUCTS}", 0)
    )
    return shop


def work(shop: Shop, choices: random.Random) -> tuple[Process, Process]:
    """Starts a writer, and a reader that checks the views all the time."""
    writer, reader = shop.psql(), shop.psql()
    reader.send(INVARIANT)
    writer.send("".join(transaction(choices) for _ in range(50)))
    wait_until("the reader", reader.lines, reader)
    return writer, reader


def check(reader: Process) -> None:
    reader.kill()
    assert {line for line in reader.lines() if line} == {"0|t"}


def test_kills_of_the_job_and_of_the_database(shop: Shop) -> None:
    # Rounds are so small that the copy, and a change to a price, take several.
    choices, options = random.Random(1), ["--max-round-size=16KiB", "--shards=4"]
    job = shop.start(*options)
    shop.await_views(job)
    for turn in range(5):
        writer, reader = work(shop, choices)
        time.sleep(choices.uniform(0.2, 0.8))
        if turn == 2:
            shop.postgres.crash()
            writer.kill()
            shop.postgres.start()
        else:
            job.kill()
            job = shop.start(*options)
            writer.finish()
        if turn > 0:
            shop.await_views(job)
        check(reader)
    assert shop.sql("SELECT count(*) FROM top_orders") == ["10"]
    reader = work(shop, choices)[1]
    shop.sql("TRUNCATE order_lines")
    shop.await_views(job)
    check(reader)


def test_a_standby_on_kafka_takes_over(shop: Shop, kafka: ApacheKafka) -> None:
    choices, options = random.Random(2), [f"--brokers={kafka.address}", "--shards=2", "--standby"]
    first = shop.start(*options)
    shop.await_views(first)
    second = shop.start(*options, directory="second")
    for job in (first, second):
        writer, reader = work(shop, choices)
        time.sleep(0.5)
        if job is second:
            first.terminate()
            first.finish()
        writer.finish()
        shop.await_views(job)
        check(reader)


def test_a_rewritten_table_meets_no_later_change_with_its_old_rows(shop: Shop) -> None:
    shop.sql(
        "TRUNCATE order_lines; UPDATE products SET cents = 5;"
        "INSERT INTO order_lines VALUES (1, 1, 1, 1)"
    )
    job = shop.start()
    shop.await_views(job)
    reader = shop.psql()
    reader.send("SELECT cents FROM order_totals \\watch 0.01\n")
    wait_until("the reader", reader.lines, reader)
    shop.sql(
        "DROP VIEW right_totals; ALTER TABLE products ALTER cents TYPE bigint USING cents * 100"
    )
    shop.sql("UPDATE order_lines SET quantity = 2")
    wait_until("the last total", lambda: "1000" in reader.lines(), job)
    reader.kill()
    assert {line for line in reader.lines() if line} <= {"5", "500", "1000"}

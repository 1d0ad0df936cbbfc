"""The suite of `examples/tests/operators`, on Apache Kafka."""

import os


def test_operators_give_what_they_give_on_the_built_in_broker(sandbox, cluster):
    command = [os.environ["SEMEL_OPERATOR_TESTS"], "apache::", "--ignored", "--test-threads=4"]
    log, places = sandbox.directory / "log", {"INTEROP_BROKERS": cluster.brokers}
    run = sandbox.start("operators", command, output=log, log=log, env=places)
    assert "running 0 tests" not in run.finish()

"""The suite of `examples/tests/operators`, on Apache Kafka."""

import os


def run_suite(sandbox, cluster, *filters):
    command = [os.environ["SEMEL_OPERATOR_TESTS"], *filters, "--ignored", "--test-threads=4"]
    log, places = sandbox.directory / "log", {"INTEROP_BROKERS": cluster.brokers}
    run = sandbox.start("operators", command, output=log, log=log, env=places)
    assert "running 0 tests" not in run.finish()


def test_operators_give_what_they_give_on_the_built_in_broker(sandbox, cluster):
    run_suite(sandbox, cluster, "apache::", "--skip=remote_only::")


def test_jobs_withstand_retention_compaction_and_small_limits(sandbox, cluster):
    run_suite(sandbox, cluster, "remote_only::apache::")

"""The setup that a job prints works on Semel's broker, through Kafka's own tools."""

from harness import programs
from harness.tools import KafkaTools
from harness.wire import batches
from harness.wire.errors import Error
from harness.wire.topic import Topic


def test_a_job_runs_with_the_rights_that_it_prints_and_others_are_kept_out(sandbox, guarded_semel):
    address, password = guarded_semel.broker.address, guarded_semel.password
    login = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "SCRAM-SHA-512"}
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    jaas = {"sasl.jaas.config": f'{module} required username="admin" password="{password}";'}
    properties = sandbox.directory / "admin.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in (login | jaas).items()))
    tools = KafkaTools(sandbox, address, f"--command-config={properties}")

    def word_count(*flags):
        places = [f"--data-dir={sandbox.directory / 'job'}", "--shards=1"]
        command = [programs.built("word-count"), *places, *flags]
        return sandbox.start("job", command, env={"SEMEL_SASL_PASSWORD": password})

    flags = [
        f"--brokers={address}",
        "-Xsasl.username=job",
        *(f"-X{k}={v}" for k, v in login.items()),
    ]
    assert "authoriz" in word_count(*flags, "--drain").failure().lower()
    tools.run_script(word_count("--print-setup").finish(), "User:job")
    guarded_semel.broker.crash_and_restart()
    with guarded_semel.connect("admin") as admin, guarded_semel.connect("job") as own:
        assert Topic(admin, "lines").append("b a b") == "at 0"
        assert word_count(*flags, "--finish").finish() == ["b\t2", "a\t1"]
        assert Topic(own, "lines").produce(batches.build(["c"])) == "TOPIC_AUTHORIZATION_FAILED"

        names = [it.name for it in own.call("Metadata", topics=None).topics]
        changelog = next(name for name in names if "-changelog." in name)
        assert "User:job" in tools.check(
            "acls", "--list", f"--topic={changelog}", "--resource-pattern-type=match"
        )
        assert Topic(own, changelog).fetch().batches
        tools.check(
            "acls", "--remove", "--force", f"--topic={changelog}", "--resource-pattern-type=match"
        )
        denied = Topic(own, changelog)
        assert denied.fetch().error == denied.delete() == Error.TOPIC_AUTHORIZATION_FAILED

"""Apache Kafka's own command-line tools."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from harness import programs
from harness.processes import Sandbox, wait_until

CLASSES = {
    "acls": "AclCommand",
    "broker-api-versions": "BrokerApiVersionsCommand",
    "cluster": "ClusterTool",
    "configs": "ConfigCommand",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "delete-records": "DeleteRecordsCommand",
    "get-offsets": "GetOffsetShell",
    "log-dirs": "LogDirsCommand",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "topics": "TopicCommand",
    "transactions": "TransactionsCommand",
}


@dataclass(frozen=True)
class Outcome:
    status: int
    text: str


class KafkaTools:
    """One JVM that runs any number of them, which saves a start-up each."""

    def __init__(self, sandbox: Sandbox, brokers: str, *common_arguments: str) -> None:
        self._brokers, self._common = brokers, common_arguments
        self._jvm = sandbox.start("tools", programs.java("semel.interop.Tools"))

    def run(self, tool: str, *arguments: str) -> Outcome:
        """Runs `kafka-TOOL.sh`."""
        earlier = len(self._jvm.lines())
        common = [f"--bootstrap-server={self._brokers}", *self._common]
        words = [*arguments, *common] if tool == "cluster" else [*common, *arguments]
        self._jvm.send("\t".join([f"org.apache.kafka.tools.{CLASSES[tool]}", *words]) + "\n")

        def outcome() -> Outcome | None:
            match self._jvm.lines()[earlier:]:
                case [*text, last] if last.startswith("exit "):
                    return Outcome(int(last.split()[1]), "\n".join(text).strip())
            return None

        return wait_until(f"{tool} to end", outcome, self._jvm)

    def check(self, tool: str, *arguments: str) -> str:
        """The output of a run that must succeed. Some tools fail with status 0."""
        outcome = self.run(tool, *arguments)
        if outcome.status or "Error" in outcome.text or "Exception" in outcome.text:
            raise AssertionError(f"{outcome}\n{self._jvm.log_tail()}")
        return outcome.text

    def run_script(self, lines: Iterable[str], principal: str) -> None:
        """Runs a job's setup, as `sh -e` would."""

        def words_of(command: str) -> list[str]:
            script, *arguments = shlex.split(command.replace("$PRINCIPAL", principal))
            del arguments[:4]  # They name the brokers and the login, as `run` does itself.
            return [script.removeprefix("kafka-").removesuffix(".sh"), *arguments]

        for line in (it for it in lines if not it.startswith("#")):
            *tries, last = map(words_of, line.split(" || "))
            if all(self.run(*words).status for words in tries):
                self.check(*last)

    def table(self, tool: str, *arguments: str) -> list[dict[str, str]]:
        """The output as rows under a heading. Cells must not be empty or hold spaces."""
        lines = self.check(tool, *arguments).splitlines()
        heading, *rows = (line.split() for line in lines if line.strip())
        return [dict(zip(heading, row, strict=True)) for row in rows]

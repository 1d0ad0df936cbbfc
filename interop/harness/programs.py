"""Where the programs that `interop/run` installs are, and how to start them."""

import os
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
KAFKA_JARS = CACHE / "kafka"

SMALL_JVM = ("-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def java(main_class: str, options: Sequence[str] = SMALL_JVM, log_level: str = "warn") -> list[str]:
    """The command that runs a class of Apache Kafka's or of this suite's."""
    return [
        "java",
        *options,
        "-Dfile.encoding=UTF-8",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        f"--class-path={CACHE / 'classes'}:{KAFKA_JARS}/*",
        main_class,
    ]


def built(program: str) -> str:
    """The path of one of the workspace's programs."""
    if directory := os.environ.get("SEMEL_PROGRAMS"):
        return str(Path(directory) / program)
    raise RuntimeError("SEMEL_PROGRAMS is not set: start the tests with interop/run")

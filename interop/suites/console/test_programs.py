"""The metrics, flags and logs of the programs."""

import re
import subprocess
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import programs
from harness.brokers import HOST
from harness.console import Console
from harness.processes import Sandbox, wait_until

from .scenes import Scene, Scenes, transfer

MANUAL = (programs.ROOT.parent / "docs" / "operations.md").read_text()
# These need a sink that has connected, calls, or a database source.
ELSEWHERE = {"sink_lag_records", "calls_pending", "call_failures_total"}
ELSEWHERE |= {"source_retained_bytes", "source_lag_bytes", "source_failures_total"}


def promtool(*arguments: str | Path, text: str | None = None) -> None:
    command = [programs.CACHE / "promtool", "check", *arguments]
    ended = subprocess.run(command, input=text, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def test_promtool_accepts_the_metrics_and_the_manual_lists_just_those(
    sandbox: Sandbox, scenes: Scenes
) -> None:
    def replicated(name: str, *flags: str) -> Console:
        places = [
            f"--data-dir={sandbox.directory / name}",
            f"--listen={HOST}:0",
            f"--http={HOST}:0",
        ]
        replica = f"--replica=file://{sandbox.directory / 'replica'}"
        return Console(
            sandbox.start(name, [programs.built("semel"), "serve", *places, replica, *flags])
        )

    owner = replicated("owner")
    owner.wait_until_ready()
    standby = replicated("standby", "--standby")
    wait_until("a standby", lambda: "replica_standby" in standby.get("/metrics")[1])
    served = set()
    for scene in [*scenes.all(), owner, standby]:
        status, text = scene.get("/metrics")
        assert status == 200
        promtool("metrics", text=text)
        served |= set(re.findall(r"^# TYPE semel_(\w+)", text, re.MULTILINE))
    rows = re.findall(r"^\| (`semel_.*?) \|", MANUAL, re.MULTILINE)
    assert set(re.findall(r"`semel_(\w+)`", " ".join(rows))) == served | ELSEWHERE


def test_promtool_accepts_the_manuals_alerts(tmp_path: Path) -> None:
    [rules] = re.findall(r"```yaml\n(groups:.*?)```", MANUAL, re.DOTALL)
    (tmp_path / "rules.yml").write_text(rules)
    promtool("rules", tmp_path / "rules.yml")
    for name in re.findall(r"semel_\w+", rules):
        assert f"`{name.removesuffix('_bucket')}`" in MANUAL


def test_a_job_is_quiet_but_for_a_restore_and_commits_its_round_at_sigterm(
    sandbox: Sandbox,
) -> None:
    count, logs = 20_000, []

    def is_paid(scene: Scene) -> bool:
        return scene.get("/state/balances/main/ann") == (200, f"{count * 100}\n")

    for first in (True, False):
        with ExitStack() as closing:
            scene = Scene(sandbox, closing, "job", "payments").wait_until_ready()
            if first:
                for start in range(0, count, 5000):
                    scene.topic("transfers").append(*map(transfer, range(start, start + 5000)))
            else:
                wait_until("all", partial(is_paid, scene))
        scene.process.terminate()
        scene.process.finish()
        lines = scene.process.log.read_text().splitlines()
        logs.append([it for it in lines if not it.startswith(("console on", "listening on"))])
    assert logs[0] == []
    [restore] = logs[1]
    assert "restored state shards=16 records=" in restore


def test_a_record_cannot_forge_a_line_of_the_log(scenes: Scenes) -> None:
    [line] = [it for it in scenes.held.process.log.read_text().split("\n") if "dead letter" in it]
    assert line.isprintable()


def test_a_short_token_is_refused_before_anything_is_written(tmp_path: Path) -> None:
    for program in (["word-count"], ["semel", "serve", f"--listen={HOST}:0"]):
        command = [programs.built(program[0]), *program[1:], f"--data-dir={tmp_path / 'data'}"]
        command = ["env", "SEMEL_HTTP_TOKEN=short", *command, f"--http={HOST}:0"]
        ended = subprocess.run(command, capture_output=True, timeout=60)
        assert ended.returncode == 2 and b"token must be 16 to" in ended.stderr
    assert not (tmp_path / "data").exists()


def test_the_token_comes_from_a_file_and_hosts_from_flags(sandbox: Sandbox) -> None:
    token = sandbox.directory / "token"
    token.write_text("0123456789abcdef\n")
    flags = [f"--http={HOST}:0", f"--http-token-file={token}", "--http-host=jobs.test"]
    command = [programs.built("word-count"), f"--data-dir={sandbox.directory / 'data'}", *flags]
    console = Console(sandbox.start("job", command)).wait_until_ready()
    login = {"Authorization": "Bearer 0123456789abcdef"}
    asked = [{}, login, login | {"Host": "jobs.test"}, login | {"Host": "other.test"}]
    assert [console.get("/metrics", **headers)[0] for headers in asked] == [401, 200, 200, 403]


def test_a_job_prints_its_graph_and_touches_nothing(tmp_path: Path) -> None:
    command = [programs.built("word-count"), "--print-graph"]
    graph = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert graph.startswith('flowchart TD\n    topic0[("lines")]\n')
    assert list(tmp_path.iterdir()) == []

"""A replica in Azure's and in Google's store, each as far as it can be had on loopback."""

import subprocess

import pytest

from harness import programs, stores
from harness.brokers import HOST, free_port
from harness.google_storage import google_storage
from harness.processes import wait_until


@pytest.fixture(params=["az", "gs"])
def cloud(request, sandbox):
    url = f"{request.param}://{stores.BUCKET}/some/prefix"
    if request.param == "az":
        yield url, stores.Azurite(sandbox).environment()
    else:
        with google_storage() as environment:
            yield url, environment


def semel(*words, env, given=""):
    command = [programs.built("semel"), *words]
    return subprocess.run(command, env=env, input=given, capture_output=True, text=True, timeout=60)


def test_each_owner_goes_on_from_the_last_and_fences_it(sandbox, cloud):
    url, env = cloud

    def succeed(*words, given=""):
        ended = semel(*words, env=env, given=given)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout

    def on(machine):
        return [f"--data-dir={sandbox.directory / machine}", f"--replica={url}"]

    succeed("topic", "create", "t", "--partitions=1", *on("first"))
    succeed("produce", "t", *on("first"), given="a\n")
    serve = [programs.built("semel"), "serve", f"--listen={HOST}:0", *on("second")]
    server = sandbox.start("server", serve, env=env | {"SEMEL_LOG": "info"})
    wait_until("the server", lambda: "listening on" in server.log.read_text(), server)
    succeed("produce", "t", *on("third"), given="b\n")
    assert "another process has taken over" in server.failure()

    assert "found no damage" in succeed("check", f"--replica={url}")
    restored = f"--data-dir={sandbox.directory / 'restored'}"
    succeed("restore", url, restored)
    assert succeed("consume", "t", restored).split() == ["a", "b"]


def test_an_access_signature_reaches_no_log(sandbox):
    env = {
        "AZURE_STORAGE_ACCOUNT_NAME": "account",
        "AZURE_STORAGE_SAS_KEY": "sv=2023-11-03&sig=s3cret",
        "AZURE_ENDPOINT": f"http://{HOST}:{free_port()}",
        "AZURE_ALLOW_HTTP": "true",
        "NO_PROXY": HOST,
        "SEMEL_LOG": "trace",
    }
    ended = semel("check", "--replica=az://container/prefix", env=env)
    assert ended.returncode == 1 and "Connection refused" in ended.stderr
    assert "s3cret" not in ended.stderr


@pytest.mark.parametrize(
    "variable", ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT_KEY"]
)
def test_a_google_key_in_the_wrong_form_reaches_no_log(variable):
    env = {variable: '"{private_key: s3cret}"', "SEMEL_LOG": "trace"}
    ended = semel("check", "--replica=gs://bucket/prefix", env=env)
    assert ended.returncode == 2 and variable in ended.stderr and "s3cret" not in ended.stderr

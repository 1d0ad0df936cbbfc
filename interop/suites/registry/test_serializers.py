"""Semel reads what Confluent's serializers write, and they read what Semel writes."""

import base64
import datetime as dt
import json
import ssl
import subprocess
import uuid
from decimal import Decimal

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import money_pb2

from harness import programs
from harness.brokers import HOST, Semel
from harness.console import Console
from harness.credentials import Credentials
from harness.processes import PATIENCE_SECONDS, Sandbox, wait_until
from harness.registry import Apicurio, Mock

BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
TEXTS = ["id", "book", "from", "to"]
TRANSFER = {"id": "t1", "book": "EUR", "from": "bank", "to": "zoë", "cents": 2**40}


def record(name, **types):
    fields = [{"name": field, "type": type_} for field, type_ in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def logical(base, name, /, **more):
    return {"type": base, "logicalType": name, **more}


AVRO = json.dumps(record("Payment", **dict.fromkeys(TEXTS, "string"), cents="long"))
DRAFT = "http://json-schema.org/draft-07/schema#"
JSON = json.dumps({"$schema": DRAFT, "title": "Payment", "type": "object", "required": ["cents"]})
PROTO = """syntax = "proto3"; package bank; message Other { bool on = 1; } message Payment {
    string id = 1; string book = 2; string from = 3; string to = 4; int64 cents = 5; }"""


def payment_class():
    """What protoc would make of PROTO."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="bank.proto", package="bank", syntax="proto3")
    file.message_type.add(name="Other").field.add(name="on", number=1, type=kinds.TYPE_BOOL)
    message = file.message_type.add(name="Payment")
    for number, name in enumerate([*TEXTS, "cents"], 1):
        kind = kinds.TYPE_STRING if name in TEXTS else kinds.TYPE_INT64
        message.field.add(name=name, number=number, type=kind, label=kinds.LABEL_OPTIONAL)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("bank.Payment"))


Payment = payment_class()


def serializer(format_, client, **conf):
    conf = {**BY_TOPIC, **{key.replace("_", "."): value for key, value in conf.items()}}
    if format_ == "proto":
        write = ProtobufSerializer(Payment, client, conf)
        return lambda value, context: write(Payment(**value), context)
    if format_ == "json":
        return JSONSerializer(JSON, client, conf=conf)
    return AvroSerializer(client, AVRO, conf=conf)


def deserializer(format_, client):
    if format_ == "proto":
        read = ProtobufDeserializer(Payment, BY_TOPIC)
        return lambda *given: {key: getattr(read(*given), key) for key in TRANSFER}
    if format_ == "json":
        return JSONDeserializer(None, schema_registry_client=client, conf=BY_TOPIC)
    return AvroDeserializer(client, conf=BY_TOPIC)


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("apicurio")) as sandbox:
        yield Apicurio(sandbox)


@pytest.fixture
def mock():
    with Mock() as mock:
        yield mock


def send(broker, topic, write, value, field="value"):
    context = SerializationContext(topic, field, [])
    producer = Producer({"bootstrap.servers": broker.address})
    data = write(value, context)
    producer.produce(topic, **{field: data}, headers=context.headers, partition=0)
    assert producer.flush(PATIENCE_SECONDS) == 0


def receive(broker, topic, offset):
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, offset)])
    message = wait_until("a record", lambda: [it for it in [consumer.poll(1)] if it is not None])[0]
    consumer.close()
    return message


def received(broker, topic, offset, read, field="value"):
    message = receive(broker, topic, offset)
    return read(getattr(message, field)(), SerializationContext(topic, field, message.headers()))


def run(broker, registry, *arguments, text="", status=0):
    command = [programs.built("semel"), *map(str, arguments)]
    command += [f"--brokers={broker.address}", f"--registry={registry.url}"]
    done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=200)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def schema_file(directory, format_, text=None):
    path = directory / f"schema.{format_}"
    path.write_text(text or {"avsc": AVRO, "json": JSON, "proto": PROTO}[format_])
    return path


@pytest.mark.parametrize("format_", ["avsc", "proto", "json"])
@pytest.mark.parametrize("place", ["prefix", "header"])
def test_both_directions(request, semel, name, tmp_path, format_, place):
    registry = request.getfixturevalue("mock" if place == "header" else "apicurio")
    conf = {"schema_id_serializer": header_schema_id_serializer} if place == "header" else {}
    semel.create_topic(name, 1)
    send(semel, name, serializer(format_, registry.client, **conf), TRANSFER)
    assert json.loads(run(semel, registry, "consume", name)) == TRANSFER

    flags = ["--id-in-header"] * (place == "header") + ["--message=bank.Payment"] * (
        format_ == "proto"
    )
    own = [f"--schema={schema_file(tmp_path, format_)}", f"--subject={name}-own"]
    for offset, more in enumerate([[], own], 1):
        run(semel, registry, "produce", name, *flags, *more, text=json.dumps(TRANSFER))
        assert received(semel, name, offset, deserializer(format_, registry.client)) == TRANSFER


def test_logical_types_and_unions(semel, apicurio, name):
    fixed = logical("fixed", "decimal", name="Fee", size=16, precision=38, scale=10)
    schema = record(
        "All",
        price=logical("bytes", "decimal", precision=9, scale=2),
        fee=fixed,
        day=logical("int", "date"),
        time=logical("long", "time-micros"),
        at=["null", logical("long", "timestamp-millis")],
        local=logical("long", "local-timestamp-micros"),
        id=logical("string", "uuid"),
        raw="bytes",
        either=["long", "string"],
        counts={"type": "map", "values": {"type": "array", "items": "float"}},
    )
    shown = {
        "price": "-1234.50",
        "fee": "1234567890123456789.0123456789",
        "day": "1969-07-20",
        "time": "23:59:59.000001",
        "at": "1960-01-01T00:00:00.001Z",
        "local": "2026-03-29T02:30:00",
        "id": str(uuid.UUID(int=5)),
        "raw": "AP8=",
        "either": {"string": "5"},
        "counts": {"a": [0.5], "b": []},
    }
    value = shown | {
        "price": Decimal(shown["price"]),
        "fee": Decimal(shown["fee"]),
        "day": dt.date.fromisoformat(shown["day"]),
        "time": dt.time.fromisoformat(shown["time"]),
        "at": dt.datetime.fromisoformat(shown["at"]),
        "local": dt.datetime.fromisoformat(shown["local"]),
        "id": uuid.UUID(int=5),
        "raw": b"\0\xff",
        "either": "5",
    }
    semel.create_topic(name, 1)
    send(semel, name, AvroSerializer(apicurio.client, json.dumps(schema), conf=BY_TOPIC), value)
    line = run(semel, apicurio, "consume", name)
    assert json.loads(line) == shown
    run(semel, apicurio, "produce", name, text=line)
    assert receive(semel, name, 1).value() == receive(semel, name, 0).value()


def test_keys_and_references(semel, mock, name, tmp_path):
    mock.client.register_schema("money", Schema(json.dumps(record("Money", cents="long")), "AVRO"))
    references = [SchemaReference("Money", "money", 1)]
    schema = Schema(json.dumps(record("Order", price="Money")), "AVRO", references)
    semel.create_topic(name, 1)
    order = {"price": {"cents": 5}}
    send(semel, name, AvroSerializer(mock.client, schema, conf=BY_TOPIC), order)
    keys = ["--key-separator=|", "--key-schema", schema_file(tmp_path, "avsc", '"long"')]
    run(semel, mock, "produce", name, *keys, text=f"7|{json.dumps(order)}")
    assert received(semel, name, 1, deserializer("avsc", mock.client)) == order
    assert received(semel, name, 1, deserializer("avsc", mock.client), "key") == 7
    lines = map(json.loads, run(semel, mock, "consume", name, "--json").splitlines())
    assert [(it["key"], it["value"]) for it in lines] == [(None, order), (7, order)]


def test_imports_that_are_registered_without_references(semel, mock, name):
    file = descriptor_pb2.FileDescriptorProto(name="fee.proto", syntax="proto3")
    file.dependency.extend(it.DESCRIPTOR.name for it in [meta_pb2, decimal_pb2, money_pb2])
    fields = file.message_type.add(name="Fee").field
    rate = fields.add(name="rate", number=1, type_name=".confluent.type.Decimal")
    rate.options.Extensions[meta_pb2.field_meta].params["scale"] = "2"
    fields.add(name="price", number=2, type_name=".google.type.Money")
    added = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    fee = message_factory.GetMessageClass(added.message_types_by_name["Fee"])
    price = {"currency_code": "EUR", "units": 5, "nanos": 7}
    value = fee(rate={"value": b"{", "precision": 3, "scale": 2}, price=price)

    semel.create_topic(name, 1)
    send(semel, name, ProtobufSerializer(fee, mock.client, BY_TOPIC), value)
    assert not mock.client.get_latest_version(f"{name}-value").schema.references
    shown = run(semel, mock, "consume", name)
    assert json.loads(shown) == {
        "rate": {"value": "ew==", "precision": 3, "scale": 2},
        "price": price,
    }
    run(semel, mock, "produce", name, text=shown)
    assert received(semel, name, 1, ProtobufDeserializer(fee, BY_TOPIC)) == value


def test_refusals(semel, apicurio, name, tmp_path):
    semel.create_topic(name, 1)
    line = json.dumps(TRANSFER)
    assert "no subject" in run(semel, apicurio, "produce", name, text=line, status=1)
    run(semel, apicurio, "produce", name, "--schema", schema_file(tmp_path, "avsc"), text=line)
    apicurio.client.set_compatibility(f"{name}-value", "BACKWARD")
    other = schema_file(tmp_path, "avsc", json.dumps(record("Payment", new="int")))
    error = run(semel, apicurio, "produce", name, "--schema", other, text='{"new":1}', status=1)
    assert "incompatible" in error
    assert "line 1" in run(semel, apicurio, "produce", name, text='{"id":1}', status=1)
    assert len(run(semel, apicurio, "consume", name).splitlines()) == 1

    send(semel, name, lambda value, _: value, b"\0\0\1\0\0\2")
    send(semel, name, lambda value, _: value, b"\1" * 20)
    error = run(semel, apicurio, "consume", name, status=1)
    assert error.count("does not know it") == 2 and "2 values" in error


def test_payments_reads_every_format_and_the_console_shows_them(sandbox, apicurio):
    broker = Semel(sandbox, [f"--http={HOST}:0", f"--registry={apicurio.url}"])
    broker.start()
    broker.create_topic("transfers", 1)
    for format_ in ["avsc", "proto", "json"]:
        write = serializer(
            format_, apicurio.client, subject_name_strategy=lambda *_, it=format_: it
        )
        send(broker, "transfers", write, TRANSFER | {"id": format_, "cents": 10})
    older = record(
        "Old", cents="int", to="string", memo="string", id="string", **{"from": "string"}
    )
    write = AvroSerializer(apicurio.client, json.dumps(older), conf=BY_TOPIC)
    send(broker, "transfers", write, TRANSFER | {"cents": 3, "memo": ""})
    send(broker, "transfers", lambda value, _: value, b"\0\0\1\0\0\2")

    records = Console(broker.process).json("/api/records?topic=transfers")["records"]
    unknown, *values = [it["value"] for it in records]
    assert "does not know it" in unknown["problem"]
    assert [json.loads(it["text"])["cents"] for it in values] == [3, 10, 10, 10]
    broker.stop()

    file = sandbox.directory / "more.jsonl"
    file.write_text(json.dumps(TRANSFER | {"id": "file", "cents": 100}) + "\n")
    command = [programs.built("payments"), str(file), f"--data-dir={broker.data}"]
    job = sandbox.start("payments", [*command, f"--registry={apicurio.url}"])
    assert job.finish() == ["EUR\tbank\t-130", "EUR\tzoë\t130", "main\tbank\t-3", "main\tzoë\t3"]
    assert "1 record could not be processed" in job.log.read_text()


def test_tls_and_a_login(semel, name, tmp_path, monkeypatch):
    secrets = Credentials(tmp_path)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=secrets.authority)
    tls.load_cert_chain(secrets.certificate, secrets.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    login = base64.b64encode(f"{secrets.user}:{secrets.password}".encode()).decode()
    trust = f"--registry-ca={secrets.authority}"
    identity = [f"--registry-cert={secrets.certificate}", f"--registry-key={secrets.key}"]
    semel.create_topic(name, 1)
    with Mock(tls, f"Basic {login}") as mock:
        send(semel, name, serializer("avsc", mock.client), TRANSFER)
        assert "certificate" in run(semel, mock, "consume", name, *identity, status=1)
        assert "cannot be reached" in run(semel, mock, "consume", name, trust, status=1)
        assert "401" in run(semel, mock, "consume", name, trust, *identity, status=1)
        monkeypatch.setenv("SEMEL_REGISTRY_USER", secrets.user)
        monkeypatch.setenv("SEMEL_REGISTRY_PASSWORD", secrets.password)
        assert json.loads(run(semel, mock, "consume", name, trust, *identity)) == TRANSFER

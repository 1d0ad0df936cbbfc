"""Under seeded ACLs, both brokers deny the same requests and hide the same names."""

from collections import defaultdict
from random import Random

from harness import programs
from harness.brokers import HOST
from harness.processes import wait_until
from harness.wire import acls, batches, schema
from harness.wire.acls import Acl, Operation
from harness.wire.connection import error_codes
from harness.wire.errors import Error
from harness.wire.group import Member, offsets_of
from harness.wire.producer import Producer
from harness.wire.topic import LATEST, TIMEOUT_MS, Topic

SEEDS = range(40)
DENIALS = {
    Error.TOPIC_AUTHORIZATION_FAILED,
    Error.GROUP_AUTHORIZATION_FAILED,
    Error.CLUSTER_AUTHORIZATION_FAILED,
    Error.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
OPEN_TO_ALL = {"ApiVersions", "SaslHandshake", "SaslAuthenticate"}
BROKER_RESOURCE = 4


def invent_acls(seed):
    """For the user of this seed, on the cluster and on names that start with the user's."""
    random, user, made = Random(seed), f"user{seed}", set()
    for kind in (acls.TOPIC, acls.GROUP, acls.TRANSACTIONAL_ID, acls.CLUSTER):
        for _ in range(random.randrange(6)):
            names = [(f"{user}-x", acls.LITERAL), (f"{user}-", acls.PREFIXED), ("*", acls.LITERAL)]
            names = [(acls.CLUSTER_NAME, acls.LITERAL)] if kind == acls.CLUSTER else names
            name, pattern = random.choice(names)
            who = "*" if name.startswith(user) and random.random() < 0.2 else user
            host = random.choice(["*", "*", "*", HOST, "192.0.2.1"])
            operation = random.choice([Operation.ALL, Operation.READ, Operation.WRITE, *Operation])
            permission = acls.DENY if random.random() < 0.15 else acls.ALLOW
            made.add(Acl(kind, name, pattern, f"User:{who}", host, operation, permission))
    return made


def requests(topic, topic_id, producer):
    """The topic, the group and the transactional id have one name. What destroys comes last."""
    name, absent = topic.name, f"{topic.name}-absent"
    group = Member(topic.connection, name).identity()
    stranger = group | {"member_id": "stranger", "generation_id": 1}
    transaction = {
        "transactional_id": name,
        "producer_id": producer.id,
        "producer_epoch": producer.epoch,
    }
    partitions = [{"name": name, "partition_indexes": [0], "partitions": [0]}]
    placed = [
        {"name": name, "partitions": [{"partition_index": 0, "timestamp": LATEST, "replicas": [1]}]}
    ]
    by_topic = [{"topic": name, "partitions": [0]}]
    offsets = {"topics": offsets_of(topic, 0, "")}
    both = [{"name": name}, {"name": absent}]
    bits = {f"include_{it}authorized_operations": True for it in ("", "topic_", "cluster_")}
    resources = [topic.resource() | {"configuration_keys": None, "configs": []}]
    the_broker = [
        {"resource_type": BROKER_RESOURCE, "resource_name": "1", "configuration_keys": []}
    ]
    acl = Acl(acls.GROUP, absent, acls.LITERAL, "User:nobody", "*", Operation.READ, acls.ALLOW)
    new = {"name": f"{name}-new", "num_partitions": 1, "replication_factor": 1}
    marker = {"producer_id": 1 << 40, "topics": partitions}
    added = {
        f"v3_and_below_{it}": value for it, value in (transaction | {"topics": partitions}).items()
    }
    return [
        ("Metadata", {"topics": both, "allow_auto_topic_creation": False, **bits}),
        ("Metadata", {"topics": [{"name": None, "topic_id": topic_id}]}),
        ("Metadata", {"topics": None}),
        ("Metadata", {"topics": [{"name": f"{name}-auto"}], "allow_auto_topic_creation": True}),
        ("DescribeCluster", bits),
        ("FindCoordinator", {"key": name, "key_type": 0}),
        ("FindCoordinator", {"key": name, "key_type": 1}),
        ("Produce", topic.produce_request(batches.build(["a"]))),
        ("Fetch", topic.fetch_request()),
        ("ListOffsets", {"replica_id": -1, "topics": placed}),
        ("OffsetCommit", group | offsets),
        ("OffsetFetch", group | {"topics": partitions}),
        ("OffsetFetch", group | {"topics": None}),
        ("JoinGroup", stranger | {"session_timeout_ms": 10_000, "protocol_type": "raw"}),
        ("SyncGroup", stranger | {"protocol_type": "raw", "protocol_name": "first"}),
        ("Heartbeat", stranger),
        ("LeaveGroup", stranger | {"members": [stranger]}),
        (
            "ConsumerGroupHeartbeat",
            stranger | {"member_epoch": 1, "subscribed_topic_names": [name]},
        ),
        ("ConsumerGroupDescribe", {"group_ids": [name], **bits}),
        ("ListGroups", {}),
        ("DescribeGroups", {"groups": [name], **bits}),
        ("ListTransactions", {}),
        ("DescribeTransactions", {"transactional_ids": [name]}),
        ("DescribeProducers", {"topics": partitions}),
        ("AddPartitionsToTxn", added),
        ("Produce", topic.produce_request(producer.batch(0, "b"), transactional_id=name)),
        ("AddOffsetsToTxn", transaction | group),
        ("TxnOffsetCommit", transaction | group | offsets),
        ("EndTxn", transaction),
        ("InitProducerId", {"transactional_id": name, "transaction_timeout_ms": TIMEOUT_MS}),
        ("InitProducerId", {"transactional_id": None}),
        ("WriteTxnMarkers", {"markers": [marker]}),
        ("DescribeConfigs", {"resources": resources}),
        ("DescribeConfigs", {"resources": the_broker}),
        ("AlterConfigs", {"resources": resources, "validate_only": True}),
        ("IncrementalAlterConfigs", {"resources": resources, "validate_only": True}),
        ("CreateTopics", {"topics": [new], "validate_only": True}),
        (
            "CreatePartitions",
            {"topics": [{"name": name, "count": 2, "assignments": None}], "validate_only": True},
        ),
        ("DescribeLogDirs", {"topics": by_topic}),
        ("DescribeClientQuotas", {}),
        ("ListPartitionReassignments", {"topics": None}),
        ("AlterPartitionReassignments", {"topics": placed}),
        ("ElectLeaders", {"topic_partitions": by_topic}),
        ("CreateAcls", {"creations": [acl.fields()]}),
        ("DescribeAcls", acl.fields()),
        ("DeleteAcls", {"filters": [acl.fields()]}),
        ("DeleteRecords", {"topics": placed}),
        ("OffsetDelete", group | {"topics": placed}),
        ("DeleteGroups", {"groups_names": [name]}),
        ("DeleteTopics", {"topics": [{"name": absent}]}),
        ("DeleteTopics", {"topics": [{"name": None, "topic_id": topic_id}]}),
        ("DeleteTopics", {"topics": [{"name": f"{name}-spare"}]}),
    ]


def disclosed(part, name):
    """The rights that a reply reports, and how often it has this name."""
    if isinstance(part, list):
        return [it for item in part for it in disclosed(item, name)]
    if not isinstance(part, dict):
        return [name] if part == name else []
    bits = [
        f"{value:b}" for field, value in part.items() if field.endswith("operations") and value >= 0
    ]
    return bits + disclosed(list(part.values()), name)


def outcomes(guarded, seed):
    user, rights = f"user{seed}", invent_acls(seed)
    name = f"{user}-x"
    with guarded.connect("admin") as admin, guarded.connect(user) as connection:
        assert not any(acls.create(admin, rights))
        topic = Topic(admin, name).create()
        assert Topic(admin, f"{name}-spare").try_create() == Error.NONE
        producer = Producer(admin, name).init()
        assert producer.add(topic, 0) == Error.NONE
        assert Member(admin, name).find_coordinator().commit(topic, 0) == Error.NONE
        wait_until("the ACLs", lambda: rights <= acls.describe(admin, Acl()))
        connection.versions["DeleteTopics"] = 6
        found = {}
        for at, (api, fields) in enumerate(requests(topic, topic.describe().topic_id, producer)):
            reply = connection.call(api, **{"timeout_ms": TIMEOUT_MS} | fields)
            denials = sorted(Error(it).name for it in DENIALS.intersection(error_codes(reply)))
            tells = api.startswith(("Metadata", "List", "Describe", "OffsetFetch", "DeleteTopics"))
            found[at, api] = denials, sorted(disclosed(reply, name)) if tells else []
        return found


def test_every_request_is_judged_as_on_kafka(guarded_semel, guarded_kafka):
    seen, differences = defaultdict(set), []
    for seed in SEEDS:
        ours, theirs = outcomes(guarded_semel, seed), outcomes(guarded_kafka, seed)
        for request, outcome in ours.items():
            seen[request].add(str(outcome))
            if outcome != theirs[request]:
                differences.append(f"seed {seed}, {request}: {outcome}, not {theirs[request]}")
    assert not differences, "\n".join(differences)
    assert [request for request, kinds in seen.items() if len(kinds) < 2] == []
    with guarded_semel.connect("admin") as admin:
        served = {it.api_key for it in admin.call("ApiVersions", 0).api_keys}
    assert served == {schema.api_keys()[api] for api in OPEN_TO_ALL | {api for _, api in seen}}


def test_filters_select_the_same_acls(guarded_semel, guarded_kafka):
    made = {
        Acl(kind, name, pattern, "User:filtered", host, operation, acls.ALLOW)
        for kind in (acls.TOPIC, acls.GROUP)
        for name, pattern in [
            ("ab", acls.LITERAL),
            ("ab", acls.PREFIXED),
            ("a", acls.PREFIXED),
            ("*", acls.LITERAL),
        ]
        for host, operation in [("*", Operation.ALL), (HOST, Operation.READ)]
    }
    filters = [
        Acl(kind, name, pattern, "User:filtered", host, operation)
        for kind in (acls.ANY, acls.TOPIC)
        for name in (None, "ab", "abc", "*")
        for pattern in (acls.ANY, acls.MATCH, acls.LITERAL, acls.PREFIXED)
        for host, operation in [(None, acls.ANY), ("*", acls.ANY), (None, Operation.READ)]
    ]

    def selections(guarded):
        with guarded.connect("admin") as admin:
            assert not any(acls.create(admin, made))
            wait_until("the ACLs", lambda: acls.describe(admin, filters[0]) == made)
            return [acls.describe(admin, it) for it in filters], [
                acls.delete(admin, it) for it in filters[::-7]
            ]

    assert selections(guarded_semel) == selections(guarded_kafka)


def test_the_command_manages_the_acls_of_either_broker(sandbox, guarded_semel, guarded_kafka):
    rule = ["--user=command", "--operation=describe-configs", "--group=g", "--prefix", "--deny"]
    made = Acl(
        acls.GROUP, "g", acls.PREFIXED, "User:command", "*", Operation.DESCRIBE_CONFIGS, acls.DENY
    )

    def manage(guarded):
        login = ["security.protocol=sasl_plaintext", "sasl.mechanism=PLAIN", "sasl.username=admin"]
        flags = [f"--brokers={HOST}:{guarded.port}", *(f"-X{it}" for it in login)]

        def semel(*words):
            command = [programs.built("semel"), "acl", *words, *flags]
            env = {"SEMEL_SASL_PASSWORD": guarded.password}
            return sandbox.start("acl", command, env=env).finish()

        with guarded.connect("admin") as admin:
            added = semel("add", *rule)
            wait_until("the ACL", lambda: acls.describe(admin, made) == {made})
            assert semel("list", "--user=command", "--group=g1") == added == semel("remove", *rule)
            wait_until("the ACL to go", lambda: acls.describe(admin, made) == set())

    manage(guarded_semel)
    manage(guarded_kafka)

"""Requests about ACLs."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from harness.wire.connection import Connection, error_of
from harness.wire.errors import Error

ANY = 1
TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID = 2, 3, 4, 5
MATCH, LITERAL, PREFIXED = 2, 3, 4
DENY, ALLOW = 2, 3
CLUSTER_NAME = "kafka-cluster"


class Operation(IntEnum):
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12


@dataclass(frozen=True)
class Acl:
    """An ACL, or with fields left at their defaults a filter."""

    kind: int = ANY
    name: str | None = None
    pattern: int = ANY
    principal: str | None = None
    host: str | None = None
    operation: int = ANY
    permission: int = ANY

    def fields(self) -> dict[str, object]:
        """Under the names that any of the three requests has for them."""
        plain = {
            "resource_type": self.kind,
            "resource_name": self.name,
            "pattern_type": self.pattern,
            "resource_pattern_type": self.pattern,
            "principal": self.principal,
            "host": self.host,
            "operation": self.operation,
            "permission_type": self.permission,
        }
        return plain | {f"{name}_filter": value for name, value in plain.items()}


def create(connection: Connection, acls: Iterable[Acl]) -> list[Error]:
    reply = connection.call("CreateAcls", creations=[acl.fields() for acl in acls])
    return [Error(result.error_code) for result in reply.results]


def describe(connection: Connection, wanted: Acl) -> set[Acl] | Error:
    reply = connection.call("DescribeAcls", **wanted.fields())
    return error_of(reply) or {
        Acl(
            *(resource.resource_type, resource.resource_name, resource.pattern_type),
            *(acl.principal, acl.host, acl.operation, acl.permission_type),
        )
        for resource in reply.resources
        for acl in resource.acls
    }


def delete(connection: Connection, wanted: Acl) -> int | Error:
    """How many were deleted."""
    reply = connection.call("DeleteAcls", filters=[wanted.fields()])
    return error_of(reply) or len(reply.filter_results[0].matching_acls)

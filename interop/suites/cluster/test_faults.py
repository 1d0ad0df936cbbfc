"""The example jobs, on three instances each, write just what their models say through faults."""

from contextlib import closing

import pytest

from harness.cluster import GROUP, TRANSACTION
from harness.fleet import Fleet
from harness.processes import wait_until
from harness.workloads import Payments, Sessions, WordCount


def add_instances(fleet, cluster):
    for number in (1, 2):
        fleet.start(number)
        fleet.work_until_shared_by(number + 1)


def kill_and_restart_an_instance(fleet, cluster):
    fleet.kill(0)
    fleet.start(0)


def replace_an_instance_that_died(fleet, cluster):
    fleet.kill(1)
    fleet.work_until_shared_by(2)
    fleet.check_exact()
    fleet.start(1)
    fleet.work_until_shared_by(3)


def wake_an_instance_that_has_lost_its_shards(fleet, cluster):
    """It wakes after its session and within its transaction's time, so the group fences it."""
    for process in fleet.instances[2]:
        process.freeze()
    fleet.work_until_shared_by(2)
    for process in fleet.instances[2]:
        process.wake()
    fleet.work_until_shared_by(3)


def wake_an_instance_whose_work_others_have_done(fleet, cluster):
    for process in fleet.instances[0]:
        process.freeze()
    fleet.work_until_shared_by(2)
    fleet.check_exact()
    for process in fleet.instances[0]:
        process.wake()
    fleet.work_until_shared_by(3)


def kill_a_leader(fleet, cluster):
    """It is the groups' coordinator too, unless that is the next to be killed."""
    led = cluster.leaderships()
    led[cluster.coordinator(GROUP).number] += led.total()
    del led[cluster.coordinator(TRANSACTION).number]
    [(number, _)] = led.most_common(1)
    do_without(cluster.nodes[number], fleet, cluster)


def kill_the_transaction_coordinator(fleet, cluster):
    do_without(cluster.coordinator(TRANSACTION), fleet, cluster)


def do_without(node, fleet, cluster):
    node.process.kill()
    fleet.work_until("new leaders", lambda: not cluster.leaderships()[node.number])
    fleet.check_exact()
    node.launch()
    wait_until("the node to catch up", cluster.is_whole, node.process, interval=0.25)
    fleet.work_until_shared_by(3)


def lose_the_reply_to_a_commit(fleet, cluster):
    """Each job has one instance behind the relay, and its connection falls silent at the loss."""
    fleet.kill(1)
    fleet.start(1, cluster.relayed)
    fleet.check_exact()
    relay = cluster.coordinator(TRANSACTION).relay
    for _ in fleet.instances[1]:
        fleet.work_until("a reply to be lost", relay.lose_next_reply("EndTxn").is_set)


def stop_instances(fleet, cluster):
    for number in (1, 2):
        fleet.stop(number)
    fleet.work_until_shared_by(1)


def fail_over_to_a_standby_and_back(fleet, cluster):
    fleet.start(3, standby=True)
    fleet.work_until_warm(3)
    fleet.kill(0)
    fleet.check_exact()
    fleet.start(0)
    fleet.get_busy()
    fleet.check_exact()
    fleet.stop(3)
    fleet.work_until_shared_by(1)


FAULTS = [
    add_instances,
    kill_a_leader,
    kill_the_transaction_coordinator,
    lose_the_reply_to_a_commit,
    kill_and_restart_an_instance,
    replace_an_instance_that_died,
    wake_an_instance_that_has_lost_its_shards,
    wake_an_instance_whose_work_others_have_done,
    stop_instances,
    fail_over_to_a_standby_and_back,
]


@pytest.mark.timeout(0)  # Each wait has its own limit, and the rounds have none.
def test_jobs_stay_exact(sandbox, cluster, pytestconfig):
    workloads = [Payments(seed=1), WordCount(seed=2), Sessions(seed=3)]
    with closing(Fleet(sandbox, cluster, workloads)) as fleet:
        for fault in FAULTS * pytestconfig.getoption("--rounds"):
            print(fault.__name__)
            fleet.get_busy()
            fault(fleet, cluster)
            fleet.check_exact()
        fleet.stop(0)
        fleet.read_to_end()

"""Real supervisors that share a store, each of which takes itself for another machine."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from fanline._runtime import heartbeat
from fanline.scaling import records
from fanline.scaling.fleets import local
from tests.support.commands import until

SOURCE = """
from fanline._runtime import heartbeat
from fanline.scaling.fleets import local

if machine := os.environ.get("MACHINE"):
    heartbeat.HOST, local.cores = machine, lambda: int(os.environ["CORES"])

@app.on_startup()
def start():
    if (HERE / f"{machine}-is-broken").exists():
        raise RuntimeError("a library is missing")

@app.worker(jobs, scale=SCALE)
def work(job):
    note("began", job)
    wait_for("gate")
    note("ended", job)

app.worker(app.topic("chores"), name="other", scale=OTHER)(lambda chore: None)
"""


class Site:
    def __init__(self, scaled, url, scale, other=(0, 1)):
        self.app = scaled(f"SCALE, OTHER = {scale}, {other}" + SOURCE, url=url, FANLINE_LEASE="2s")
        self.most = 0

    def boot(self, name, cores=2, *arguments):
        process = self.app.start(*arguments or ["run"], MACHINE=name, CORES=str(cores))
        until(lambda: name in [each.host for each in self.everyone()])
        return process

    def everyone(self):
        return self.app.app.client.call(heartbeat.everyone)

    def settles(self, worker="work", **counts):
        def is_so():
            hosts = [each.host for each in self.everyone() if each.worker == worker]
            self.most = max(self.most, len(hosts))
            return {host: hosts.count(host) for host in hosts} == counts

        until(is_so)


@pytest.fixture
def site(scaled, postgres_url):
    return lambda *scales: Site(scaled, postgres_url, *scales)


def signal_all(supervisor, number):
    for each in [parent := psutil.Process(supervisor.pid), *parent.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.send_signal(number)


@pytest.mark.slow
def test_machines_size_a_fleet_once_share_it_by_their_cores_and_all_sleep_again(scaled, backend_url, deploy):
    site = Site(scaled, backend_url, (0, 4))
    deploy(site.app.app)
    site.boot("small", 2), site.boot("big", 7)
    assert site.app.call("warm", "--for", "1m", "--instances", "4", "--worker", "work").returncode == 0
    site.settles(small=1, big=3)
    assert site.app.app.client.call(records.read)["work"].wanted == site.most == 4
    site.app.release()
    site.app.publish(*range(20))
    assert site.app.call("warm", "--for", "0").returncode == 0
    until(lambda: len(site.app.events("ended")) == 20)
    site.settles()


def test_a_backlog_spreads_over_the_machines_within_the_scale(site):
    site = site((0, 4))
    site.boot("a"), site.boot("b")
    site.app.publish(*range(30))
    site.settles(a=2, b=2)
    site.app.release()
    until(lambda: len(site.app.events("ended")) == 30)
    assert len({pid for _, pid, _ in site.app.events("began")}) == 4


@pytest.mark.parametrize("victim", ["leader", "follower"])
@pytest.mark.slow
def test_a_machine_that_joins_gets_a_share_and_one_that_freezes_or_dies_loses_it(site, victim):
    site = site((2, 2))
    machines = {"leader": site.boot("leader")}
    site.settles(leader=2)
    machines["follower"] = site.boot("follower")
    site.settles(leader=1, follower=1)
    assert site.most == 2
    [survivor] = machines.keys() - {victim}
    signal_all(machines[victim], signal.SIGSTOP)
    site.settles(**{survivor: 2})
    signal_all(machines[victim], signal.SIGCONT)
    site.settles(leader=1, follower=1)
    signal_all(machines[survivor], signal.SIGKILL)
    site.settles(**{victim: 2})


def test_a_leader_that_stops_leaves_the_others_instances_running(site):
    site = site((2, 2))
    first, second = site.boot("a"), site.boot("b")
    site.settles(a=1, b=1)
    [kept] = site.app.instances(second)
    first.terminate()
    site.settles(b=2)
    assert kept in site.app.instances(second)


def test_a_machine_runs_only_the_workers_that_it_knows_and_work_processes_count(site):
    site = site((3, 3), (2, 2))
    site.boot("pod", 1, "work", "work")
    site.boot("picky", 2, "run", "--only", "work"), site.boot("general")
    site.settles("other", general=2)

    def hosts():
        return sorted(each.host for each in site.everyone() if each.worker == "work")

    # Whether "general" has a core left for one depends on which worker was placed first.
    until(lambda: hosts() in (["general", "picky", "pod"], ["picky", "picky", "pod"]))


def test_a_machine_on_which_a_worker_cannot_start_loses_its_share(site):
    site = site((2, 2))
    site.app.release("a-is-broken")
    site.boot("a", 8), site.boot("b")
    site.settles(b=2)


@pytest.mark.slow
def test_an_outage_of_several_leases_moves_no_instance(scaled, own_postgres):
    site = Site(scaled, own_postgres.url(own_postgres.new_database()), (2, 2))
    supervisors = site.boot("a"), site.boot("b")
    site.settles(a=1, b=1)
    before = [site.app.instances(each) for each in supervisors]
    own_postgres.crash()
    until(lambda: site.app.log.count("cannot read the queues") >= 10)
    own_postgres.start()
    site.app.release()
    site.app.publish(1)
    until(lambda: site.app.events("ended"))
    site.settles(a=1, b=1)
    time.sleep(2)  # A lease, in which either would have dropped the other.
    assert [site.app.instances(each) for each in supervisors] == before


def test_a_work_process_that_starts_during_an_outage_waits_and_can_be_stopped(scaled, own_postgres):
    app = Site(scaled, own_postgres.url(own_postgres.new_database()), (0, 1)).app
    own_postgres.crash()
    stopped = app.start("work", "work")
    until(lambda: "waiting for the store" in app.log)
    stopped.terminate()
    assert stopped.wait() == 0
    before = app.log.count("waiting for the store")
    app.start("work", "work")
    until(lambda: app.log.count("waiting for the store") > before)
    own_postgres.start()
    app.publish(1)
    until(lambda: app.events("began"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has namespaces")
def test_a_container_with_this_host_name_and_its_own_process_ids_is_another_host():
    isolated = ["unshare", *["--map-root-user"] * bool(os.geteuid()), "--pid", "--fork"]
    if subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this user may not make namespaces")
    command = [sys.executable, "-c", "from fanline._runtime.heartbeat import HOST; print(HOST, end='')"]
    assert subprocess.check_output(command, text=True) == heartbeat.HOST
    assert subprocess.check_output([*isolated, *command], text=True) != heartbeat.HOST


def test_a_containers_cpu_limit_is_its_cores(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "CPU_LIMIT", limit := tmp_path / "cpu.max")
    unlimited = local.cores()
    limit.write_text("max 100000\n")
    assert local.cores() == unlimited
    limit.write_text("50000 100000\n")
    assert local.cores() == 0.5

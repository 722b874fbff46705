"""A worker that is killed, as by the kernel when memory runs out, gives one line and never a hang."""

import os
import signal
import subprocess
import sys
from functools import partial

import dask
import pytest
from distributed import LocalCluster

import air_eval
from air_eval import AirError, demo
from air_eval.models.data.batching import Batcher
from air_eval.parallel import WORKER_KILLED
from air_eval.sources.source import Source
from air_eval.workflow.adding import add_sources
from air_eval.workflow.cluster import Cluster
from tests.core.samples import QUESTIONS, SCENES
from tests.models.conftest import training, world  # noqa: F401
from tests.models.test_training import small

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")

# In a process of its own, as one that has threads does not fork.
LOSE_A_WORKER = """
import os, struct, sys
from multiprocessing.connection import Connection
from air_eval import AirError, parallel

def cut_short(self, message):
    os.write(self.fileno(), struct.pack("!i", len(message)))
    os.kill(os.getpid(), 9)

def work(item):
    if item == 5 and sys.argv[1] == "sending":
        Connection._send_bytes = cut_short
    elif item == 5:
        os.kill(os.getpid(), 9)

parallel.core_count = lambda: 2
try:
    list(parallel.in_parallel(work, range(100)))
except AirError as error:
    sys.exit(str(error))
"""


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("moment", ["working", "sending"])
def test_on_local_cores(moment):
    done = subprocess.run([sys.executable, "-c", LOSE_A_WORKER, moment], capture_output=True, timeout=60)
    assert done.stderr.decode().splitlines() == [WORKER_KILLED]


def test_in_the_demo(monkeypatch):
    monkeypatch.setattr(demo, "_import_training", os.getpid)
    with pytest.raises(AirError, match="killed"), demo._trainers(1) as pool:
        pool.submit(signal.raise_signal, signal.SIGKILL).result()


def complain():
    raise AirError("One line.")


@pytest.mark.parametrize(("fail", "message"), [(die, WORKER_KILLED), (complain, "One line.")])
def test_in_training(training, tmp_path, monkeypatch, fail, message):  # noqa: F811
    inputs = Batcher._inputs
    parent = os.getpid()
    monkeypatch.setattr(
        Batcher, "_inputs", lambda *given: inputs(*given) if os.getpid() == parent else fail()
    )
    with pytest.raises(AirError) as caught:
        small("updown-air-m", training, tmp_path, workers=1)
    assert str(caught.value) == message


def test_on_a_cluster_whose_every_try_is_killed():
    study = air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES)
    source = Source("m", "m.npz", [partial(signal.raise_signal, signal.SIGKILL)])
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as local,
        Cluster(local.scheduler_address, study) as cluster,
        pytest.raises(AirError, match="killed"),
    ):
        add_sources(study, [source], cluster=cluster)

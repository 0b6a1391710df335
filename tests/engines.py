"""Real parallel engines, started once a session and reachable on the loopback address alone."""

import importlib.util
import multiprocessing
import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.availability import require

LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="session")
def process_pool():
    with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="session")
def dask_client(tmp_path_factory):
    """Two worker processes. The client is not Dask's default, so other tests are not affected."""
    require(importlib.util.find_spec("distributed"), "Dask is absent; install gramfit[dask]")
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def spark(tmp_path_factory, pytestconfig):
    require(importlib.util.find_spec("pyspark"), "pyspark is absent; install gramfit[spark]")
    require(
        os.environ.get("JAVA_HOME") or shutil.which("java"), "Java is absent; install 17 or later"
    )
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = (
            SparkSession.builder.master("local[2]")
            .config("spark.driver.host", LOOPBACK)
            .config("spark.driver.bindAddress", LOOPBACK)
            .config("spark.ui.enabled", "false")
            .config("spark.ui.showConsoleProgress", "false")
            .config("spark.sql.shuffle.partitions", "2")
            .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("spark")))
            .config("spark.executorEnv.PYTHONPATH", str(pytestconfig.rootpath))
            .getOrCreate()
        )
    yield session
    session.stop()

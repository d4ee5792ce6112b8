import joblib
import pytest
from distributed import Client, LocalCluster

import bayeshsmm as bh
from bayeshsmm.mle.progress import Progress
from tests.zoo import MODELS, simulated, without_values

MODEL = MODELS["HSMM-sojourn-NegativeBinomial"]
OPTIONS = {"random_seed": 1, "progressbar": False}


def results(n_jobs):
    y, many = simulated(MODEL, 600), simulated(MODEL, [1000] * 120)
    fit = bh.fit_mle(without_values(MODEL), y, n_starts=4, n_jobs=n_jobs, **OPTIONS)
    return [
        fit.estimates,
        fit.bootstrap(4, n_jobs=n_jobs, **OPTIONS),
        bh.select([MODEL, MODELS["HMM"]], y, n_jobs=n_jobs, **OPTIONS),
        bh.fit_mle(MODEL, many, n_jobs=n_jobs, **OPTIONS).estimates,
    ]


@pytest.fixture(scope="module")
def serial():
    return results(1)


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        yield client


def test_workers_do_not_change_results(serial):
    assert all(a.equals(b) for a, b in zip(results(2), serial, strict=True))


def test_shards_add_up_to_the_whole(serial):
    many = simulated(MODEL, [1000] * 120)
    whole = bh.fit_mle(MODEL, many, method="em", tol=1e-5)
    sharded = MODEL.with_params(**{name: serial[3][name] for name in MODEL.params})
    assert 0 <= sharded.loglik(many) - whole.loglik < 1e-3


def test_a_cluster_gives_the_local_results(serial, client):
    with joblib.parallel_config(backend="dask"):
        assert all(a.equals(b) for a, b in zip(results(-1), serial, strict=True))


def test_a_worker_may_be_lost_in_mid_fit(serial, client, monkeypatch):
    steps = []

    def kill_a_worker_at_the_third_step(progress, loglik=None):
        steps.append(loglik)
        if len(steps) == 3:
            address, held = max(client.has_what().items(), key=lambda item: len(item[1]))
            assert held
            next(
                n for n in client.cluster.workers.values() if n.worker_address == address
            ).process.process._process.kill()

    monkeypatch.setattr(Progress, "show", kill_a_worker_at_the_third_step)
    with joblib.parallel_config(backend="dask"):
        fit = bh.fit_mle(MODEL, simulated(MODEL, [1000] * 120), n_jobs=-1, **OPTIONS)
    assert len(steps) > 4
    assert fit.estimates.equals(serial[3])

"""One of two processes: python -m tests.runtime.process TASK NUMBER PORT FOLDER."""

import json
import os
import sys
from pathlib import Path

import jax
import numpy as np

import jpgm
from tests.runtime import jobs

CASES = [(jobs.by_em, make) for make in jobs.BY_EM] + [(jobs.by_gradient, make) for make in jobs.BY_GRADIENT]


def share(make, number):
    job = jobs.build(make)
    cut = len(job.x) // 3
    return job.part(slice(cut, None) if number else slice(cut))


def from_share(make, number):
    learn, *data = jobs.build(make)
    cut = len(data[0]) // 3
    return learn(*(getattr(own, "iloc", own)[slice(cut, None) if number else slice(cut)] for own in data))


def message_of(work):
    try:
        work()
    except jpgm.JpgmError as error:
        return str(error)
    return ""


def fit_all(number, folder):
    # It builds models, which must wait for `jax.distributed.initialize`.
    from tests.learning import log_linear_jobs

    small = jobs.described(from_share(jobs.naive_bayes, number))
    jobs.never_load_whole(setattr)
    job, key = share(jobs.mixture, number), jax.random.key(0)
    other = jpgm.KMeans(np.eye(2 + number, 2))
    report = {
        "other sizes": message_of(lambda: jpgm.fit_em(other, job.x)),
        "bad share": message_of(lambda: jpgm.fit_em(job.model, job.x[:, : 2 - number])),
        "log-linear": log_linear_jobs.fit_share(number),
        "small": small,
        "topics": message_of(lambda: jpgm.LDA.fit(key, [[1, 2], [3, 0]], 2)),
        "from scratch": [jobs.described(from_share(make, number)) for make in jobs.FROM_SCRATCH],
        "rows answered": len(job.model.log_prob(job.x)),
        "in chunks": jobs.numbers_of(
            jobs.by_em(job, jpgm.Chunks(np.array_split(job.x, 2 + number)))
        ).tolist(),
        "fits": [jobs.numbers_of(train(share(make, number))).tolist() for train, make in CASES],
    }
    (folder / f"{number}.json").write_text(json.dumps(report))


def die_while_fitting(number, folder):
    job, passes = share(jobs.mixture, number), iter(range(1000))

    def source():
        if number == 1 and next(passes) == 3:
            os._exit(9)
        return [job.x]

    jpgm.fit_em(job.model, jpgm.Chunks(source))


if __name__ == "__main__":
    task, number, address = sys.argv[1], int(sys.argv[2]), f"127.0.0.1:{sys.argv[3]}"
    jax.config.update("jax_num_cpu_devices", 1)
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=number,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=120,
        heartbeat_timeout_seconds=20,
        shutdown_timeout_seconds=20,
    )
    with jpgm.spread(jax.make_mesh((2,), ("data",))):
        globals()[task](number, Path(sys.argv[4]))

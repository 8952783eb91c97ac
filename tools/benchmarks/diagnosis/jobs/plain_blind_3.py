"""The job was given one core, and prepares its next shard in a second process on that core."""

# expect: cpu_contention, blind

import multiprocessing
import os
import zlib

import meter
from plain_base import Images, make_loader, make_model, make_optimizer, train_step


def prepare_next_shard(parent: int, cores: set[int]) -> None:
    # LLVM's OpenMP gives a forked child every core again, which a scheduler would not allow.
    os.sched_setaffinity(0, cores)
    record = os.urandom(1 << 20)
    while os.getppid() == parent:
        zlib.compress(record)


def main() -> None:
    # A cluster's scheduler does this to a job that asks for one core.
    cores = {max(os.sched_getaffinity(0))}
    os.sched_setaffinity(0, cores)
    model = make_model()
    optimizer = make_optimizer(model)
    loader = make_loader(Images(batches=240))
    preparer = multiprocessing.get_context("fork").Process(
        target=prepare_next_shard, args=(os.getpid(), cores), daemon=True
    )
    with meter.training:
        for step, batch in enumerate(loader):  # training loop
            train_step(model, optimizer, batch)
            if step == 70:
                preparer.start()
                meter.off_cpu.start()
        meter.off_cpu.stop()
    preparer.terminate()


if __name__ == "__main__":
    main()

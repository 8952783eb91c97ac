"""recscope for Lightning: `Trainer(..., profiler=RecscopeProfiler())`."""

import functools
import importlib.util
import re
import sys
from typing import TYPE_CHECKING, Any

# Lightning is published under two names, and a trainer takes a profiler of either.
if (
    TYPE_CHECKING
    or importlib.util.find_spec("pytorch_lightning") is None
    or "lightning" in sys.modules
):
    from lightning.pytorch.profilers import Profiler
else:
    from pytorch_lightning.profilers import Profiler

from recscope import record_function
from recscope._training import StrPath, Training, checked

__all__ = ["RecscopeProfiler"]

_EPOCH = "run_training_epoch"


@functools.lru_cache(1024)
def _scope_of(action: str) -> str:
    """Turn `[Callback]ModelCheckpoint{'monitor': None}.on_fit_end` into two words and a dot."""
    return re.sub(r"^\[(Callback|Strategy|Lightning(Data)?Module)\]|\{.*\}(?=\.\w+$)", "", action)


class RecscopeProfiler(Profiler):  # type: ignore[misc]
    """Records each call of `fit`, with a scope for each of Lightning's actions, and gives
    `Recording.metrics()` to the trainer's loggers.

    `directory` is by default a new one in recscope-runs, and `options` are those of `record`.
    """

    _training: Training | None = None

    def __init__(self, directory: StrPath | None = None, **options: Any) -> None:
        super().__init__()
        self._directory = directory
        self._options = checked(options)
        self._open: dict[str, list[record_function]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_training": None, "_open": {}, "_lightning_module": None}

    def setup(self, stage: str, local_rank: int | None = None, log_dir: str | None = None) -> None:
        super().setup(stage, local_rank, log_dir)
        if stage == "fit":  # Now, because the loaders' workers start before the training does.
            self._training = Training(self._directory, self._options)

    def start(self, action_name: str) -> None:
        if self._training is not None and action_name != _EPOCH:
            label = record_function(_scope_of(action_name))
            self._open.setdefault(action_name, []).append(label)
            label.__enter__()

    def stop(self, action_name: str) -> None:
        if labels := self._open.get(action_name):
            labels.pop().__exit__(None, None, None)
        if (training := self._training) is None:
            return
        if action_name.startswith("[LightningModule]"):
            if action_name.endswith(".on_train_batch_end"):
                self._end_batch(training)
            elif action_name.endswith(".on_train_start"):
                training.begin_steps(self._first_step())
        elif action_name.endswith(".on_exception"):  # Lightning then tears no profiler down.
            self.teardown(self._stage)

    def summary(self) -> str:
        if self._training is None:
            return ""
        self._training.end()
        summary = self._training.summary()
        return summary and f"recscope: {summary}"

    def teardown(self, stage: str | None) -> None:
        if self._training is not None:
            self._training.end()
            self._training = None
        super().teardown(stage)

    def _first_step(self) -> int:
        """Where the module steps its optimizers itself, `global_step` counts each one's steps."""
        module = self._lightning_module
        if module.automatic_optimization:
            return int(module.trainer.global_step)
        return int(module.trainer.fit_loop.epoch_loop._batches_that_stepped)

    def _end_batch(self, training: Training) -> None:
        trainer = self._lightning_module.trainer
        if trainer.fit_loop._should_accumulate():
            return
        training.end_step()
        step, period = trainer.fit_loop.epoch_loop._batches_that_stepped, trainer.log_every_n_steps
        if period and (step + 1) % period == 0 and (metrics := training.metrics()):
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step)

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
    or "lightning.pytorch" in sys.modules
):
    from lightning.pytorch.profilers import Profiler
else:
    from pytorch_lightning.profilers import Profiler

from recscope import record_function
from recscope._api.trainers import Plan, StrPath, finish

if TYPE_CHECKING:
    from recscope._capture.training import Training

__all__ = ["RecscopeProfiler"]

_EPOCH = "run_training_epoch"
_MODULE = "[LightningModule]"


@functools.lru_cache(1024)
def _scope_of(action: str) -> str:
    """Shorten `[Callback]ModelCheckpoint{'monitor': None}.on_fit_end` to
    `ModelCheckpoint.on_fit_end`."""
    return re.sub(r"^\[(Callback|Strategy|Lightning(Data)?Module)\]|\{.*\}(?=\.\w+$)", "", action)


class RecscopeProfiler(Profiler):  # type: ignore[misc]
    """Records each call of `fit`, with a scope for each of Lightning's actions, and gives
    `Recording.metrics()` to the trainer's loggers.

    Each call gets a new directory in `directory`, or in recscope-runs. `options` are those of
    `record`.
    """

    # Set on the class for `__del__`, which also runs if `__init__` has raised.
    _training: "Training | None" = None

    def __init__(self, directory: StrPath | None = None, **options: Any) -> None:
        super().__init__()
        self._has_ended_batch = False
        self._handled: BaseException | None = None  # `fit` may be called from an `except` block.
        self._plan = Plan(directory, options)
        self._open: dict[str, list[record_function]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {
            **vars(self),
            "_training": None,
            "_open": {},
            "_handled": None,
            "_lightning_module": None,
        }

    def setup(self, stage: str, local_rank: int | None = None, log_dir: str | None = None) -> None:
        super().setup(stage, local_rank, log_dir)
        # The recording begins here, because the loaders' workers start before the training does.
        if stage == "fit":
            self._training = self._plan.begin("_fit_impl")

    def start(self, action_name: str) -> None:
        if self._training is None:
            return
        if action_name == _EPOCH:  # An epoch gets no scope, since every path would begin with it.
            self._handled = sys.exc_info()[1]
            return
        # The batch ends before the first of these hooks. Callbacks come first, and already see the
        # next `global_step`. The module's own hook comes last.
        if action_name.endswith(".on_train_batch_end"):
            if not self._has_ended_batch:
                self._end_batch(self._training)
            self._has_ended_batch = not action_name.startswith(_MODULE)
        label = record_function(_scope_of(action_name))
        self._open.setdefault(action_name, []).append(label)
        label.__enter__()

    def stop(self, action_name: str) -> None:
        if labels := self._open.get(action_name):
            labels.pop().__exit__(None, None, None)
        if self._training is None:
            return
        has_raised = action_name == _EPOCH and sys.exc_info()[1] is not self._handled
        if has_raised or action_name.endswith(".on_exception"):
            self.teardown(self._stage)  # Lightning calls `teardown` only after a success.
        elif action_name.startswith(_MODULE) and action_name.endswith(".on_train_start"):
            self._has_ended_batch = False
            self._training.begin_steps(self._first_step())

    def summary(self) -> str:
        summary = "" if self._training is None else finish(self._training)
        return summary and f"recscope: {summary}"

    def teardown(self, stage: str | None) -> None:
        if self._training is not None:
            self._training.end()
            self._training = self._handled = None
        super().teardown(stage)

    def _first_step(self) -> int:
        """Return the number of the next step.

        `global_step` is no use if the module steps its optimizers itself, since it then counts the
        steps of each optimizer.
        """
        module = self._lightning_module
        if module.automatic_optimization:
            return int(module.trainer.global_step)
        return int(module.trainer.fit_loop.epoch_loop._batches_that_stepped)

    def _end_batch(self, training: "Training") -> None:
        trainer = self._lightning_module.trainer
        if trainer.fit_loop._should_accumulate():
            return
        training.end_step()
        step, period = trainer.fit_loop.epoch_loop._batches_that_stepped, trainer.log_every_n_steps
        if period and (step + 1) % period == 0 and (metrics := training.metrics()):
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step)

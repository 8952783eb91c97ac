"""recscope for Transformers: `Trainer(..., callbacks=[RecscopeCallback()])`."""

import sys
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from recscope._api.trainers import Plan, StrPath, finish
from recscope._common.warning import warn, warn_once

if TYPE_CHECKING:
    from recscope._capture.training import Training

__all__ = ["RecscopeCallback"]


class RecscopeCallback(TrainerCallback):  # type: ignore[misc]
    """Records each call of `train`, and adds `Recording.metrics()` to what the trainer logs.

    Each call gets a new directory in `directory`, or in recscope-runs. `options` are those of
    `record`.
    """

    def __init__(self, directory: StrPath | None = None, **options: Any) -> None:
        self._plan = Plan(directory, options)
        self._training: Training | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_training": None}

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._move_to_front()
        self._training = self._plan.begin("train")
        self._training.begin_steps(state.global_step)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._training is not None:
            self._training.end_step()

    def on_log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        logs: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        # Evaluations and the totals at the end are logged too, but stand for no steps.
        if self._training is not None and logs is not None and "loss" in logs:
            metrics = self._training.metrics()
            logs.update(metrics)
            if state.log_history:  # The trainer has just copied `logs` there.
                state.log_history[-1].update(metrics)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if (training := self._training) is not None:
            self._training = None
            if summary := finish(training):
                with tqdm.external_write_mode(sys.stderr):  # The trainer's bar is still open.
                    warn(summary)

    def _move_to_front(self) -> None:
        """Move this callback to the front of the trainer's list, which is found in a caller's
        frame.

        The trainer calls its loggers before the user's callbacks, and gives a callback no way to
        log. The caller is walking the list, but the callbacks that are still to come keep their
        places.
        """
        frame = sys._getframe()
        while (frame := frame.f_back) is not None:  # type: ignore[assignment]
            # Only this frame's locals are read, because reading them keeps them alive for longer.
            if frame.f_code.co_name != "call_event":
                continue
            callbacks = getattr(frame.f_locals.get("self"), "callbacks", None)
            if isinstance(callbacks, list) and self in callbacks:
                callbacks.insert(0, callbacks.pop(callbacks.index(self)))
                return
        warn_once("this trainer's loggers may not get the metrics: its callbacks were not found")

"""Epochs: the schedule, early stopping, checkpoints and the live log."""

import math
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from torch import Tensor

from embryoflow.components.pretrain.checkpoint import Checkpoint, Position, not_finite
from embryoflow.components.pretrain.spec import PretrainSettings
from embryoflow.components.pretrain.stream import FrameStream
from embryoflow.components.pretrain.trainer import Trainer
from embryoflow.shared.errors import EmbryoflowError
from embryoflow.shared.progress import ProgressBar
from embryoflow.shared.step import Step
from embryoflow.shared.training.loop import Epoch, cosine

LOOK_EVERY = 25  # steps between looks at the loss, each of which waits for the device


def rate_at(epochs_done: float, settings: PretrainSettings) -> float:
    if epochs_done < settings.warmup:
        return settings.rate * epochs_done / settings.warmup
    return settings.rate * cosine((epochs_done - settings.warmup) / (settings.epochs - settings.warmup))


@contextmanager
def termination() -> Iterator[Event]:
    asked = Event()
    before = {stop: signal.signal(stop, lambda *_: asked.set()) for stop in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield asked
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


class Loop:
    def __init__(
        self, step: Step[PretrainSettings], trainer: Trainer, position: Position, best: dict[str, Tensor]
    ) -> None:
        self.step, self.trainer, self.position, self.best = step, trainer, position, best
        self.settings, self.ranks = step.settings, trainer.ranks
        self.unread: list[Tensor] = []
        self.saved = time.monotonic()

    def run(self, train: FrameStream, validation: FrameStream) -> None:
        """Leaves the result in `best`. An epoch skips the frames that do not fill its last batch."""
        settings, position, trainer = self.settings, self.position, self.trainer
        per_epoch = len(train) // settings.batch
        total, started = settings.epochs * per_epoch, time.monotonic()
        done = position.steps * settings.batch
        bar = ProgressBar(self.step.name, total * settings.batch, "images", done)
        with termination() as terminated:
            while not self._finished():
                epoch = len(position.history) + 1
                for micro_batches in trainer.batches(
                    train, epoch, range(position.steps - (epoch - 1) * per_epoch, per_epoch)
                ):
                    self.unread.append(
                        trainer.step(micro_batches, rate_at((position.steps + 0.5) / per_epoch, settings))
                    )
                    position.steps += 1
                    trainer.objective.after_step(position.steps / total)
                    if position.steps % LOOK_EVERY == 0 or position.steps % per_epoch == 0:
                        waiting = trainer.waited / (time.monotonic() - started)
                        bar.note = f"epoch {epoch}, loss {self._read_losses():.4f}, waiting for data {waiting:.0%}"
                    bar.update(settings.batch)
                    self._checkpoint_if_due(terminated.is_set())
                self._end_epoch(Epoch(epoch, position.loss_this_epoch / per_epoch, trainer.validate(validation)))

    def _best_epoch(self) -> Epoch:
        history = self.position.history
        return min(history, key=lambda epoch: epoch.validation) if self.trainer.objective.stops_early else history[-1]

    def _finished(self) -> bool:
        epochs = len(self.position.history)
        stalled = epochs > 0 and epochs - self._best_epoch().epoch >= self.settings.patience
        return stalled or epochs == self.settings.epochs

    def _read_losses(self) -> float:
        """Moves the losses since the last look into the position, and returns their mean."""
        (summed,) = self.ranks.total(sum(loss.item() for loss in self.unread))
        if not math.isfinite(summed):
            raise not_finite(self.position.steps)
        self.position.loss_this_epoch += summed
        mean, self.unread = summed / max(len(self.unread), 1), []
        return mean

    def _end_epoch(self, epoch: Epoch) -> None:
        if not math.isfinite(epoch.validation):
            raise not_finite(self.position.steps)
        self.position.history.append(epoch)
        self.position.loss_this_epoch = 0.0
        if self._best_epoch() == epoch:
            self.best = self.trainer.weights()

    def _checkpoint_if_due(self, terminated: bool) -> None:
        due = time.monotonic() - self.saved > 60 * self.step.resources.checkpoint_minutes
        any_due, any_terminated = self.ranks.total(due, terminated)
        if any_due or any_terminated:
            self._read_losses()
            checkpoint = Checkpoint(self.position, self.trainer.weights(), self.trainer.optimizer_state(), self.best)
            if self.ranks.rank == 0:
                checkpoint.save(self.step)
            self.ranks.total(0)  # torchrun ends every rank once one exits, so none leaves before the save
            self.saved = time.monotonic()
        if any_terminated:
            raise EmbryoflowError(f"Stopped by a signal; a checkpoint holds step {self.position.steps:,}.")

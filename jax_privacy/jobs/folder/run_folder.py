"""A run's folder: the name of each of its files, and who may use it."""

import contextlib
import dataclasses
import shutil
from pathlib import Path
from typing import Any

from jax_privacy import files, locks
from jax_privacy.core.vault import SECRET_FILE
from jax_privacy.jobs import lifecycle
from jax_privacy.jobs.folder.checkpoint import Checkpoints
from jax_privacy.jobs.folder.history import MetricsWriter, read_rows
from jax_privacy.release import contents
from jax_privacy.stored import runs as stored


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def private(self) -> Path:
        return self.path / "private"

    @property
    def release(self) -> Path:
        return self.path / contents.FOLDER

    @property
    def features(self) -> Path:
        return self.private / lifecycle.FEATURES

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.private / "checkpoints")

    @property
    def has_begun(self) -> bool:
        """Whether it may have spent anything. This holds even once private/ is deleted."""
        return self._config.exists()

    @property
    def is_finished(self) -> bool:
        return self._result.exists() and not self._secret.exists()

    @property
    def lacks_release(self) -> bool:
        return contents.Release.lacks_a_file(self.release)

    def claim(self) -> contextlib.AbstractContextManager[None]:
        return lifecycle.claim(self.path, self._record.name)

    def wait_until_unclaimed(self) -> None:
        if self.private.exists():
            with locks.held(self.private / lifecycle.LOCK, str(self.path)):
                pass

    @property
    def is_public(self) -> bool:
        return bool((self.config() or {"data": {"public": False}})["data"]["public"])

    def begun(self) -> stored.RunRecord | None:
        """What `keep_record` stored, if it has been called."""
        return stored.record(self.path)

    def config(self) -> dict[str, Any] | None:
        return stored.config(self.path)

    def keep_record(self, record: stored.RunRecord) -> None:
        files.write_json(self._record, record, stored.RECORD_VERSION)

    def begin(self, config: dict[str, Any]) -> None:
        mode = files.ANYONE if config["data"]["public"] else files.OWNER_ONLY
        files.write_json(self._config, config, stored.CONFIG_VERSION, mode)

    def calibration(self) -> dict[str, Any] | None:
        if not self._calibration.exists():
            return None
        return dict(files.read_json(self._calibration, stored.CALIBRATION_VERSION)["calibration"])

    def keep_calibration(self, fields: dict[str, Any]) -> None:
        files.write_json(self._calibration, {"calibration": fields}, stored.CALIBRATION_VERSION)

    def metrics_writer(self) -> MetricsWriter:
        diagnostics = self.private / "diagnostics.jsonl"
        return MetricsWriter(self._metrics, self._tensorboard, diagnostics, self._mode)

    def metrics(self) -> list[dict[str, Any]]:
        return read_rows(self._metrics)

    def kept(self, step: int) -> Path:
        return self.path / "models" / str(step)

    def releases(self) -> list[contents.Release]:
        """Its own, and those of the models that it kept."""
        kept = filter(contents.Release.is_whole, sorted(self.path.glob("models/*")))
        return list(map(contents.Release, (self.release, *kept)))

    def report(self) -> str | None:
        path = self.path / "report.html"
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else None

    def write_report(self, html: str) -> None:
        files.write_atomically(self.path / "report.html", html, self._mode())

    def result(self) -> stored.Result | None:
        return stored.result(self.path, self.metrics)

    def finish(self, result: stored.Result) -> None:
        """The result marks the run as finished, so it goes after all that a run must make."""
        if self.result() is None:
            files.write_json(self._result, result, stored.RESULT_VERSION, self._mode())
        self._secret.unlink(missing_ok=True)
        if not self.is_public:
            shutil.rmtree(self.features, ignore_errors=True)
            # A copied folder, or one from an earlier version, may have these open to others.
            for path in (self._config, self._result, self._metrics, self._tensorboard):
                files.close_to_others(path)
            files.close_to_others(self.path / "report.html")

    def _mode(self) -> int:
        """Of the files beside release/, which the guarantee does not cover."""
        return files.ANYONE if self.is_public else files.OWNER_ONLY

    @property
    def _record(self) -> Path:
        return self.path / stored.RECORD

    @property
    def _secret(self) -> Path:
        return self.private / SECRET_FILE

    @property
    def _calibration(self) -> Path:
        return self.path / stored.CALIBRATION

    @property
    def _metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def _tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def _config(self) -> Path:
        return self.path / stored.CONFIG

    @property
    def _result(self) -> Path:
        return self.path / stored.RESULT

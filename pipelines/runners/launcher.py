"""The process in which kfp.local runs, and which starts a process for each step when kfp asks for it.

It is apart from the command's own, since multiprocessing would run a user's script again in every child.
"""

import multiprocessing
import os
import pkgutil
import sys
import tempfile
import traceback
from multiprocessing import forkserver
from pathlib import Path

from pydantic import BaseModel

from embryoflow.pipelines.runners import watchdog

JOB = "job.json"


class Call(BaseModel):
    function: str  # as module:name
    arguments: list[str | None]
    forked: bool = False  # from a server that has imported the job's `preload`, which takes longer than most steps


class Job(BaseModel):
    calls: list[Call]
    preload: list[str]


def _call(function: str, arguments: list[str | None]) -> None:
    watchdog.attach()
    pkgutil.resolve_name(function)(*arguments)


def _is_forked(call: Call) -> bool:
    return call.forked and sys.platform == "linux"  # elsewhere, system libraries do not survive a fork


def _succeeds(call: Call) -> bool:
    os.ftruncate(1, 0)  # the log keeps only what the latest step printed
    context = multiprocessing.get_context("forkserver" if _is_forked(call) else "spawn")
    process = context.Process(target=_call, args=(call.function, call.arguments))  # type: ignore[attr-defined]
    process.start()
    process.join()
    if process.exitcode < 0:
        print(f"Ended by signal {-process.exitcode}.", file=sys.stderr)
    return process.exitcode == 0


def launch(folder: Path) -> None:
    job = Job.model_validate_json((folder / JOB).read_bytes())
    tempfile.tempdir = str(folder)
    if any(map(_is_forked, job.calls)):
        forkserver.set_forkserver_preload(job.preload)
        forkserver.ensure_running()
    from embryoflow.pipelines.runners.kubeflow.local import run_chain

    run_chain(len(job.calls), lambda place: _succeeds(job.calls[place]), folder)


if __name__ == "__main__":
    try:
        watchdog.attach()
        launch(Path(sys.argv[1]))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # at once: a step that is still running stops by its own watchdog

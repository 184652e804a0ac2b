"""Running cases in worker processes, each under a cap, and saving every score as it comes."""

import json
import signal
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.audit.drawing import draw_case, model_of
from benchmarks.audit.scoring import Score, score_case
from benchmarks.audit.z_scores import is_of_z_scores, score_z_scores

CAP_SECONDS = 40.0
COMPILING_SECONDS = 120.0  # A worker's first case of each model gets this much more.
_compiled: set[str] = set()


def audit(
    seed: int,
    numbers: Iterable[int],
    data: Path | None,
    results: Path | None = None,
    jobs: int = 1,
    cap: float = CAP_SECONDS,
) -> list[Score]:
    """The scores of these cases. Those already in the folder `results` are not run again."""
    waiting, scores = deque(numbers), []

    def work() -> None:
        worker = _Worker()
        try:
            while (number := _next(waiting)) is not None:
                path = results / f"{seed}-{number}.json" if results else None
                if path and path.exists():
                    scores.append(Score(**json.loads(path.read_text("utf-8"))))
                elif score := worker.score(seed, number, data, cap):
                    scores.append(score)
                    if path:
                        _save(score, path)
        finally:
            worker.pool.shutdown()

    with ThreadPoolExecutor(jobs) as threads:
        try:
            for job in [threads.submit(work) for _ in range(jobs)]:
                job.result()
        finally:
            waiting.clear()
    return sorted(scores, key=lambda score: score.number)


def _next(waiting: deque[int]) -> int | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _save(score: Score, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(asdict(score)), "utf-8")
    draft.replace(path)


class _Worker:
    """One process, which is replaced whenever a case ends it."""

    def __init__(self) -> None:
        self.pool = ProcessPoolExecutor(1, get_context("spawn"))

    def score(self, seed: int, number: int, data: Path | None, cap: float) -> Score | None:
        try:
            return self.pool.submit(_capped, seed, number, data, cap).result()
        except BrokenProcessPool:
            self.pool = _Worker().pool
            error = f"It crashed, or was stopped after {cap:g} s of processor time."
            if is_of_z_scores(seed, number):
                return Score(number, "z-scores", error)
            case = draw_case(seed, number, data)
            return case and Score(number, case.description, error)


def _capped(seed: int, number: int, data: Path | None, cap: float) -> Score | None:
    if is_of_z_scores(seed, number):
        model, run = "z-scores", partial(score_z_scores, seed, number, data)
    elif case := draw_case(seed, number, data):
        model, run = model_of(seed, number), partial(score_case, number, case)
    else:
        return None
    # The timer's signal ends the process even inside compiled code.
    signal.setitimer(signal.ITIMER_PROF, cap + COMPILING_SECONDS * (model not in _compiled))
    _compiled.add(model)
    try:
        with threadpool_limits(1):
            return run()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)

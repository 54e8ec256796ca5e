"""Hosts the workflow on DBOS, with SQLite in this process."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

# DBOS is installed only when the benchmark runs.
from dbos import DBOS, SetWorkflowID  # type: ignore[import-not-found, unused-ignore]
from workflow import RunAll, Workflow, in_threads

SYNCHRONOUS_FULL = 2


def use_wal(database: Path) -> None:
    """Creates the database with a write-ahead log, which is a setting that stays with the file."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
        # The mode takes effect, with its own default for syncing, when the file is next read.
        connection.execute("PRAGMA schema_version")
        (synchronous,) = connection.execute("PRAGMA synchronous").fetchone()
    if synchronous != SYNCHRONOUS_FULL:
        raise SystemExit("this build of SQLite does not sync each commit to a write-ahead log")


@contextmanager
def open_sqlite(directory: str, workflow: Workflow, *, wal: bool) -> Iterator[RunAll]:
    """Without `wal` DBOS has its defaults, with which SQLite syncs a rollback journal and the database."""
    database = Path(directory) / "dbos.db"
    if wal:
        use_wal(database)

    # With no Conductor key, DBOS opens its database and nothing else.
    DBOS(
        config={
            "name": "bench",
            "application_version": "1",
            "system_database_url": f"sqlite:///{database}",
            "log_level": "WARNING",
        }
    )

    def step(i: int) -> str:
        return workflow.step(i)

    def bench(steps: int) -> bool:
        return workflow.body(steps, durable_step)

    durable_step = DBOS.step()(step)
    durable_bench = DBOS.workflow()(bench)

    def run(workflow_id: str, steps: int) -> None:
        with SetWorkflowID(workflow_id):
            durable_bench(steps)

    DBOS.launch()
    try:
        yield in_threads(run)
    finally:
        DBOS.destroy()

"""A pass over a table of PostgreSQL, against the driver's own fetch of the same columns.

    python benchmarks/postgresql.py [ROWS]

It starts a server of its own, as the tests do.
"""

import os
import sys
from functools import partial
from pathlib import Path

from adbc_driver_postgresql import dbapi
from speed.timing import race, within

from dkde.common.protocol.selection import Selection
from dkde.common.tables.source_shard import SourceShard

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.postgres import PASSWORD, running_database

TABLE = """
CREATE TYPE arm AS ENUM ('control', 'low', 'high');
CREATE TABLE visits AS
SELECT random() AS x, random() AS y, (random() * 300)::numeric(6, 2) AS dose,
       now() - random() * interval '9 years' AS seen, (enum_range(NULL::arm))[1 + i % 3] AS arm
FROM generate_series(1, {rows}) AS i;
VACUUM FREEZE ANALYZE visits
"""
SELECTIONS = {
    "two floats": Selection(("x", "y")),
    "a numeric": Selection(("dose",)),
    "a timestamp, by an enum": Selection(("seen",), label="arm"),
}


def fetch(url: str, columns: tuple[str, ...]) -> None:
    with dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT {', '.join(columns)} FROM visits")
        for _ in cursor.fetch_record_batch():
            pass


def read(shard: SourceShard, selection: Selection) -> None:
    for _ in shard.read(selection):
        pass


def main(rows: int = 2_000_000) -> None:
    os.environ["PGPASSWORD"] = PASSWORD
    with running_database() as database:
        database.run(TABLE.format(rows=rows))
        shard = SourceShard([f"{database.url}#visits"])
        for work, selection in SELECTIONS.items():
            ours = partial(read, shard, selection)
            theirs = partial(fetch, database.url, selection.used_columns)
            result = within(work, *race(ours, theirs), target=1.5)
            print(f"{rows:,} rows, {work}: {result.measured}; target {result.target}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

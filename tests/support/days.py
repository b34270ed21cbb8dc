"""A dataset of several days, as a user of the commands would build it."""

import json


class Days:
    """A dated pipeline over `mill`, driven through the command line."""

    def __init__(self, mill, cli):
        self.mill, self.cli = mill, cli
        self.define()

    def define(self, features=None, source=None, **keys):
        source = {"path": f"{self.mill.logs}/{{date}}"} | (source or {})
        self.file = self.mill.pipeline_file(features or {"id": "int64"}, source=source, **keys)

    def log(self, day, ids, name="a.jsonl", **columns):
        return self.mill.log(f"2026-01-{day:02}/{name}", [{"id": id_} | columns for id_ in ids])

    def ingest(self, day, *arguments):
        return self.cli("ingest", self.file, "--date", f"2026-01-{day:02}", *arguments)

    def publish(self, day, ids, **columns):
        self.log(day, ids, **columns)
        result = self.ingest(day)
        assert result.status == 0, result.err

    def daily(self, *arguments):
        """The result, with `.days` as {day of January: status} for the days that have input."""
        result = self.cli("daily", self.file, "--json", *arguments)
        result.summary = json.loads(result.out) if result.out else {"days": []}
        result.days = {
            int(day["day"][-2:]): day["status"]
            for day in result.summary["days"]
            if day["status"] != "waiting"
        }
        return result

    def ids(self, day=None):
        date = day and f"2026-01-{day:02}"
        return [row["id"] for row in self.mill.rows("id", start=date, end=date)]

    def stored(self):
        """Every file of the dataset, with its content."""
        return {path: path.read_bytes() for path in self.mill.out.rglob("*") if path.is_file()}

"""The two shared stores. A trigger copies each committed batch of events, which the store itself soon drops."""

import contextlib
from pathlib import Path

import apsw
from services import Postgres, sql

_UNSETTLED = (
    "SELECT (SELECT count(*) FROM {0}tasks WHERE holder IS NOT NULL)"
    " + (SELECT count(*) FROM {0}webhooks WHERE due IS NOT NULL)"
)


class SQLite:
    def __init__(self, stack, folder):
        self._path = Path(folder, "tasks.db")
        self.url = f"sqlite:///{self._path}"

    def audit(self):
        self._execute(
            "CREATE TABLE audit (task_id, seq, body); CREATE TRIGGER audit AFTER INSERT ON events"
            " BEGIN INSERT INTO audit VALUES (new.task_id, new.seq, new.body); END"
        )

    def batches(self):
        return self._execute("SELECT task_id, seq, body FROM audit ORDER BY rowid")

    def unsettled(self):
        return self._execute(_UNSETTLED.format(""))[0][0]

    def size(self):
        return self._path.stat().st_size

    def crash(self, fleet):
        """The database lives in the servers, so they all die at once."""
        fleet.kill(*fleet.ports)

    def _execute(self, statements):
        with contextlib.closing(apsw.Connection(str(self._path))) as db:
            db.set_busy_timeout(10_000)
            return db.execute(statements).fetchall()


class PostgreSQL:
    def __init__(self, stack, folder):
        self._service = stack.enter_context(Postgres(fsync=True))
        self.url = self._service.url

    def audit(self):
        sql(
            self.url,
            "CREATE TABLE audit (task_id text, seq bigint, body bytea, position bigserial);"
            "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN INSERT INTO public.audit VALUES (new.task_id, new.seq, new.body); RETURN NULL; END $$;"
            "CREATE TRIGGER audit AFTER INSERT ON envoi.events FOR EACH ROW EXECUTE FUNCTION audit()",
        )

    def batches(self):
        return sql(self.url, "SELECT task_id, seq, body FROM audit ORDER BY position")

    def unsettled(self):
        return sql(self.url, _UNSETTLED.format("envoi."))[0][0]

    def size(self):
        return sql(self.url, "SELECT pg_database_size(current_database())")[0][0]

    def crash(self, fleet):
        self._service.stop()
        self._service.start()


DATABASES = {"sqlite": SQLite, "postgres": PostgreSQL}

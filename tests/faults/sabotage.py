"""A scratch copy of Envoi with one safeguard taken out, to show that the checker notices."""

import shutil
from pathlib import Path

from support import ROOT

_PUBLISH = "self._journal.feeds.publish({0}.head.id, {0}.head.seq, {0}.events)"
EDITS = {
    # Only the write of a turn that is under way loses its guard, and what it overwrites makes room for it.
    "fencing": [
        ("_stores/sqlite/tables.py", "AND epoch = ? AND seq = ?", "AND (epoch > ? OR seq = ?)"),
        ("_stores/sqlite/tables.py", "INSERT INTO events", "REPLACE INTO events"),
        (
            "_stores/postgres/001.sql",
            "IF (stored.epoch, stored.seq) IS DISTINCT",
            "IF NOT coalesce(stored.epoch > w.guard_epoch, false) AND (stored.epoch, stored.seq) IS DISTINCT",
        ),
        ("_stores/postgres/001.sql", "w.events, me);", "w.events, me) ON CONFLICT DO NOTHING;"),
    ],
    "commit-first": [
        (
            "_engine/journal.py",
            "        return self._write\n",
            f"        {_PUBLISH.format('self._write')}\n        return self._write\n",
        ),
    ],
}


def sabotaged(safeguard, folder):
    copy = shutil.copytree(ROOT / "src/envoi", Path(folder, "source/envoi"))
    for name, old, new in EDITS[safeguard]:
        code = (copy / name).read_text()
        assert code.count(old) == 1, f"{name} has changed, so this edit must too"
        (copy / name).write_text(code.replace(old, new))
    return copy.parent

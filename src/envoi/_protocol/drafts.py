"""The mark of a draft, which is output that may still be replaced.

It is in the metadata of each update of a draft, and in that of the task's artifact until its last chunk. Both are
stored, so the mark is a stored format.
"""

from .content import Artifact
from .tasks import TaskArtifactUpdateEvent

_KEY = "envoiDraft"
DRAFT = {_KEY: True}


def is_draft(output: Artifact | TaskArtifactUpdateEvent) -> bool:
    """Whether the artifact or the update carries the mark."""
    return output.metadata is not None and _KEY in output.metadata


def set_draft_mark(artifact: Artifact, *, draft: bool) -> None:
    """Set or remove the mark. The artifact gets new metadata, since an event may share the old."""
    if is_draft(artifact) == draft:
        return
    metadata = dict(artifact.metadata or {})
    if draft:
        metadata.update(DRAFT)
    else:
        del metadata[_KEY]
    artifact.metadata = metadata or None

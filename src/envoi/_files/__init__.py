"""Large files in a folder or a bucket: their bytes, their signed addresses, and moving them a chunk at a time.

It knows a task only by its id. `_engine/files` ties files to tasks, and `_server` takes uploads and serves downloads.

Read it in this order:

- `blobs.py`: `Blobs`, which keeps bytes by key. `folder.py` and `bucket.py` implement it. A new place for files would
  be a third, with a branch in `blobs.blobs_for`.
- `catalog.py`: how a file is laid out in blobs. It stays for as long as it has a *hold*, and is deleted with its last.
- `signing.py`: a file's id, which shows whose it is, and its address, which expires.
- `quota.py`: the limit on what a caller has uploaded and not used yet.
- `sources.py`: a path, bytes or an iterator as one kind of thing to read. `disk.py` keeps local I/O off the event loop.
"""

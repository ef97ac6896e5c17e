// A task as the page has it: the fields of the latest frame, and its `entries`. See frames.py.
// What a frame leaves as it was stays the same object, so that it is not drawn again.

export const isRunning = (state) => state === "submitted" || state === "working";
export const isWaiting = (state) => state === "input-required" || state === "auth-required";

/** The task after this frame. `task` is null before the first. */
export function withFrame(task, { changes, count, statuses, ...fields }) {
  const entries = (task?.entries ?? []).slice(0, count);
  for (const { at, keep, blocks, ...described } of changes) {
    const before = entries[at]?.blocks ?? [];
    const fresh = blocks.map((block, place) => (isSame(block, before[keep + place]) ? before[keep + place] : block));
    entries[at] = { ...described, blocks: before.slice(0, keep).concat(fresh) };
  }
  return { ...fields, entries };
}

function isSame(block, other) {
  return other !== undefined && Object.keys({ ...block, ...other }).every((name) => block[name] === other[name]);
}

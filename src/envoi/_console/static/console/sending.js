// Getting an item's outgoing message to the agent, once.
//
// A message that cannot have arrived is tried again. So is one that may have, if the agent honours idempotency keys.
// Otherwise it is in doubt, and the user decides.

import { Job, pause } from "../common/api.js";
import { ask } from "./agent.js";
import { follow, takeFrame } from "./following.js";
import { changed, describedFile, isAtHand, model, save } from "./model.js";

const RETRY_SECONDS = 1;
const LONGEST_RETRY_SECONDS = 60;
const REQUESTS_PER_SEND = 3; // An answer takes so many of a caller's allowance.
const SLOW_SECONDS = 2;

/** Ends once the message's turn has, or once it is in doubt. It gives the reason if the message was refused. */
export async function sendOutgoing(item, signal) {
  const { outgoing } = item;
  // An agent may be slow to take a message, and its task must not stand still on the page meanwhile.
  const meanwhile = new Job();
  const stopFollowing = () => meanwhile.stop();
  signal.addEventListener("abort", stopFollowing);
  if (item.taskId) meanwhile.start((own) => pause(SLOW_SECONDS, own).then(() => follow(item, own)));
  try {
    for (let tries = 1; item.outgoing === outgoing && !outgoing.isInDoubt;) {
      if (model.contact !== "made") {
        await pause(RETRY_SECONDS, signal);
        continue;
      }
      if (outgoing.mayHaveArrived && !canBeRepeated(outgoing)) {
        outgoing.isInDoubt = true;
        break;
      }
      const failure = await tryOnce(item, stopFollowing, signal);
      if (item.outgoing !== outgoing) break; // It has arrived, and whatever has failed since is for `follow`.
      if (failure && failure.kind !== "unreachable") return failure.message;
      outgoing.problem = failure?.message;
      changed();
      await pause(secondsAfter(failure, tries++), signal);
    }
    return "";
  } finally {
    stopFollowing();
    changed();
  }
}

function canBeRepeated({ draft }) {
  return model.agent?.repeatsSafely && draft.attachments.every(isAtHand);
}

async function tryOnce(item, onFrame, signal) {
  const { outgoing } = item;
  const inline = outgoing.draft.attachments.filter((each) => !each.url);
  for (const attachment of inline) {
    if (await isReadable(attachment.file)) continue;
    attachment.file = null;
    return { kind: "refused", message: `${attachment.name} has changed since it was attached. Attach it again.` };
  }
  signal.throwIfAborted();
  const hadMaybeArrived = outgoing.mayHaveArrived;
  outgoing.mayHaveArrived = true; // The page may be reloaded at any moment.
  save();
  // The first frame shows that the agent has taken the message.
  const take = ({ task: frame }) => {
    if (!frame) return;
    onFrame();
    if (!item.taskId) item.said ??= outgoing.entry;
    item.outgoing = null;
    takeFrame(item, frame);
  };
  const failure = await ask("send", parametersOf(item), take, { files: inline.map((each) => each.file), signal });
  if (failure?.taskId) Object.assign(item, { taskId: failure.taskId, outgoing: null });
  if (failure && (failure.wasNotTaken || failure.kind !== "unreachable")) outgoing.mayHaveArrived = hadMaybeArrived;
  return failure;
}

// A browser refuses to read a file that has changed on the disk, and a request then fails as if the server were gone.
function isReadable(file) {
  return file
    .slice(0, 1)
    .arrayBuffer()
    .then(
      () => true,
      () => false,
    );
}

function parametersOf({ taskId, outgoing: { messageId, prompt, contextId, skill, form, draft } }) {
  return {
    messageId,
    taskId,
    contextId,
    prompt,
    skill,
    form,
    text: draft.text,
    files: draft.attachments.map(describedFile),
  };
}

function secondsAfter(failure, tries) {
  if (failure?.status !== 429) return RETRY_SECONDS;
  return Math.min(LONGEST_RETRY_SECONDS, (failure.retryAfter || RETRY_SECONDS) * REQUESTS_PER_SEND * tries);
}

// Calls to the page's own server. See app.py for their form.

const HEADERS = { "Envoi-Console": "1" };
const BUSY_MILLISECONDS = 30;

/** Why a call has failed. Its `kind` is "unreachable", "credentials", "missing" or "refused". */
export class Failure extends Error {
  constructor({ message, ...details }) {
    super(message);
    Object.assign(this, details);
  }
}

/**
 * Gives `take` each line of the answer, and resolves at its end. It rejects with a Failure, unless it was aborted.
 * `files` follow the parameters, and `seconds` limits the whole call.
 */
export async function call(route, parameters, take, { files = [], signal, seconds } = {}) {
  const signals = [signal, seconds && AbortSignal.timeout(seconds * 1000)].filter(Boolean);
  const request = {
    method: "POST",
    headers: HEADERS,
    body: bodyOf(parameters, files),
    signal: AbortSignal.any(signals),
  };
  let failure;
  for await (const line of linesOf(route, request, signal)) {
    signal?.throwIfAborted();
    if (line.error) failure = new Failure(line.error);
    else take(line);
  }
  signal?.throwIfAborted();
  if (failure) throw failure;
}

/**
 * The same for one file, with `onProgress` for the share that is sent. Only XMLHttpRequest tells that.
 * An abort is no failure.
 */
export function upload(route, parameters, take, { file, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", route);
    for (const [name, value] of Object.entries(HEADERS)) request.setRequestHeader(name, value);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onerror = () => reject(silence());
    request.onabort = () => resolve();
    request.onload = () => {
      if (request.status !== 200) return reject(refusal(request.status, request.responseText));
      const lines = request.responseText
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line));
      const failed = lines.find((line) => line.error);
      lines.filter((line) => line !== failed).forEach(take);
      return failed ? reject(new Failure(failed.error)) : resolve();
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(bodyOf(parameters, [file]));
  });
}

/** Resolves after so long. It rejects at once if the signal is aborted. */
export function pause(seconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, seconds * 1000);
    signal?.addEventListener("abort", abort);
  });
}

/** Runs an async function of an AbortSignal, one run at a time: each start aborts the run before it. */
export class Job {
  #controller = new AbortController();

  async start(work) {
    this.stop();
    const { signal } = (this.#controller = new AbortController());
    try {
      await work(signal);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  stop() {
    this.#controller.abort();
  }
}

/** Gives the Failure that a call ends with, or null. An abort or a fault in the page is thrown. */
export async function failureOf(calling) {
  try {
    await calling;
    return null;
  } catch (error) {
    if (error instanceof Failure) return error;
    throw error;
  }
}

function bodyOf(parameters, files) {
  const line = JSON.stringify(parameters);
  return files.length ? new Blob([line, "\n", ...files]) : line;
}

async function* linesOf(route, request, signal) {
  try {
    const response = await fetch(route, request);
    if (!response.ok) throw refusal(response.status, await response.text());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    let busySince = performance.now();
    for (let chunk; !(chunk = await reader.read()).done;) {
      const lines = chunk.value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) yield JSON.parse(line);
      if (performance.now() - busySince > BUSY_MILLISECONDS) {
        await pause(0); // This lets the page paint and take input.
        busySince = performance.now();
      }
    }
  } catch (error) {
    signal?.throwIfAborted();
    throw error instanceof Failure ? error : silence();
  }
}

function silence() {
  return new Failure({ kind: "unreachable", message: "The console's server does not answer." });
}

// From the console's server itself, or from a proxy in front of it.
function refusal(status, text) {
  const message = `The console's server answers HTTP ${status}. ${text.startsWith("<") ? "" : text.slice(0, 200)}`;
  return new Failure({ kind: status >= 500 ? "unreachable" : "refused", message, wasNotTaken: status === 503 });
}

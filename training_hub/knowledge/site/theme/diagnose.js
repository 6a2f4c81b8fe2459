// Asks the worker about one log at a time. Only the latest question matters, so an earlier one's answer is null.
let worker, running, waiting;

function finish(answer) {
  if (answer.failure) {
    stop();
    const reason = `Python could not run in this browser, or this site was built without it (${answer.failure}).`;
    answer = { problem: `${reason} In a terminal, run: training-hub diagnose train.log` };
  }
  running?.resolve(waiting ? null : answer);
  [running, waiting] = [waiting, null];
  if (running) prepare().postMessage(running.log);
}

function stop() {
  worker?.terminate();
  worker = null;
}

export function prepare() {
  worker ??= Object.assign(new Worker(new URL("worker.js", import.meta.url), { type: "module" }), {
    onmessage: ({ data }) => finish(data),
    onerror: (event) => finish({ failure: event.message ?? "its script did not load" }),
  });
  return worker;
}

// `log` is a string or a Blob. Resolves to {matches, error, command}, {problem} or null.
export function diagnose(log) {
  return new Promise((resolve) => {
    waiting?.resolve(null);
    waiting = { log: new Blob([log]), isLong: log instanceof Blob || log.length > 1e6, resolve };
    // A file or a long paste can take minutes, and Python can only be interrupted by ending it.
    if (running?.isLong) stop();
    if (!running || !worker) finish({});
  });
}

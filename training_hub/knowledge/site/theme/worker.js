// Runs `diagnose` away from the page's thread. A message is a Blob, which Python reads as a file, a piece at a time.
async function start() {
  const { loadPyodide } = await import("./pyodide/pyodide.mjs");
  const [python, program] = await Promise.all([loadPyodide(), fetch("diagnose.zip").then((got) => got.arrayBuffer())]);
  python.unpackArchive(program, "zip");
  python.FS.mkdir("/log");
  return { FS: python.FS, box: python.pyimport("training_hub.knowledge.site.in_browser").Box("known.json") };
}

const started = start();
started.catch(() => {}); // a failure is the answer to the first log

onmessage = async ({ data: log }) => {
  try {
    const { FS, box } = await started;
    FS.mount(FS.filesystems.WORKERFS, { blobs: [{ name: "log", data: log }] }, "/log");
    try {
      postMessage(JSON.parse(box.answer("/log/log")));
    } finally {
      FS.unmount("/log");
    }
  } catch (error) {
    postMessage({ failure: String(error) });
  }
};

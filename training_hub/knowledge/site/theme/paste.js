// The page "Paste a log".
import { element, pageOf, prose } from "./common.js";
import { diagnose, prepare } from "./diagnose.js";

// A text area takes seconds to lay out megabytes, so a longer paste is diagnosed without being put there.
const MOST_SHOWN = 100_000;
const PAUSE_MS = 250;

function card({ slug, title, fix, hasPage }) {
  const heading = hasPage ? element("a", { href: pageOf(slug) }, ...prose(title)) : element("span", {}, ...prose(title));
  const more = element("small", {}, "More: ", element("code", {}, `training-hub explain ${slug}`));
  const item = element("li", {}, element("strong", {}, heading), element("p", { className: "fix" }, ...prose(fix)), more);
  item.dataset.slug = slug;
  return item;
}

function unexplained({ error, command }) {
  // Not a link: a query in an address would send part of the log to the server.
  const search = element("button", { type: "button", className: "md-button" }, "Search the site for its words");
  search.onclick = () => {
    const input = document.querySelector(".md-search__input");
    document.querySelector("#__search").click();
    input.value = error;
    input.focus();
  };
  return [
    ...(error ? [element("p", {}, "Its last error is ", element("code", {}, error)), element("p", {}, search)] : []),
    element("p", {}, "To record it, in a repository:", element("code", { className: "block" }, command)),
  ];
}

function mount(root) {
  const text = element("textarea", { rows: 10, spellcheck: false, ariaLabel: "Log", placeholder: "Traceback (most recent call last): ..." });
  const file = element("input", { type: "file" });
  const status = element("p", { role: "status" });
  const answers = element("div", { className: "answers" });
  root.append(text, element("label", {}, "Or a file, plain or as gz, xz or bz2: ", file), status, answers);
  let timer;
  let asked = 0;

  function show(state, message, ...nodes) {
    root.dataset.state = state;
    status.textContent = message;
    answers.replaceChildren(...nodes);
  }

  function ask(log, { source = "", after = 0 } = {}) {
    const turn = ++asked;
    clearTimeout(timer);
    if (typeof log === "string" && !/\S/.test(log)) return show("empty", "");
    show("reading", `${source}Reading…`);
    timer = setTimeout(async () => {
      const answer = await diagnose(log);
      if (!answer || turn !== asked) return;
      if (answer.problem) return show("problem", source + answer.problem);
      const count = answer.matches.length;
      if (!count) return show("unknown", `${source}This is not on record: no incident explains this log.`, ...unexplained(answer));
      const summary = count > 1 ? `${count} answers, the best first.` : "One answer.";
      show("known", source + summary, element("ol", {}, ...answer.matches.map(card)));
    }, after);
  }

  function open(log, name) {
    text.value = "";
    ask(log, { source: `${name}, ${(log.size / 1e6).toFixed(1)} MB. ` });
  }

  text.onfocus = prepare;
  text.oninput = () => ask(text.value, { after: PAUSE_MS });
  file.onchange = () => file.files.length && open(file.files[0], file.files[0].name);
  file.onclick = () => (file.value = ""); // so that a log that has grown can be opened again
  text.onpaste = text.ondrop = (event) => {
    const given = event.clipboardData ?? event.dataTransfer;
    const log = given.getData("text/plain");
    if (log.length > MOST_SHOWN) open(new Blob([log]), "A paste too long to show");
    else if (given.files.length && (event.type === "drop" || !log)) open(given.files[0], given.files[0].name);
    else return;
    event.preventDefault();
  };
}

const root = document.querySelector("#paste");
if (root) mount(root);

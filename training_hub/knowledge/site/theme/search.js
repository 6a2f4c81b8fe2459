// The theme's search ranks by words, and an error is mostly common ones. So what was pasted, or looks like an error, also
// goes to `diagnose`, whose answers are listed first.
import { element, pageOf, prose } from "./common.js";
import { diagnose } from "./diagnose.js";

const LOOKS_LIKE_AN_ERROR = /(error|exception|warning)\b.*: *\S/i;
const LONGEST_QUERY = 300;
const input = document.querySelector(".md-search__input");
const recognised = element("ol", { className: "md-search-result__list recognised" });
document.querySelector(".md-search-result").prepend(recognised);
let asked = 0;

function item(...content) {
  const article = element("article", { className: "md-search-result__article md-typeset" }, ...content);
  return element("li", { className: "md-search-result__item" }, article);
}

function result({ slug, title, fix, hasPage }) {
  const entry = item(
    element("div", { className: "md-search-result__icon md-icon" }),
    element("h1", {}, title.replaceAll("`", "")),
    element("p", { className: "fix" }, element("strong", {}, "This error is on record. "), ...prose(fix)),
  );
  // Enter opens the result with the highest score.
  entry.firstChild.dataset.mdScore = Number.MAX_SAFE_INTEGER;
  if (hasPage) entry.append(element("a", { className: "md-search-result__link", href: pageOf(slug) }, entry.firstChild));
  return entry;
}

async function recognise(log) {
  const turn = ++asked;
  const note = (text) => recognised.replaceChildren(item(element("p", {}, text)));
  if (!log) return recognised.replaceChildren();
  note("Checking this against the incidents…");
  const answer = await diagnose(log);
  if (!answer || turn !== asked) return;
  if (answer.matches?.length) recognised.replaceChildren(...answer.matches.map(result));
  else if (answer.problem || answer.error) note(answer.problem ?? "This error is not on record. These pages share words with it:");
  else recognised.replaceChildren();
}

// The theme waits for a key, which a paste from the menu doesn't press.
const searchWords = () => input.dispatchEvent(new KeyboardEvent("keyup"));

input.addEventListener("input", (event) => {
  searchWords();
  const isPasted = (event.inputType === "insertFromPaste" || event.data?.length > 20) && /\S\s+\S/.test(input.value);
  recognise(isPasted || LOOKS_LIKE_AN_ERROR.test(input.value.slice(0, LONGEST_QUERY)) ? input.value : "");
});
// The field holds one short line. Of a traceback it gets the last, and `diagnose` gets all.
input.addEventListener("paste", (event) => {
  const log = event.clipboardData.getData("text/plain").trim();
  if (log.length <= LONGEST_QUERY && !log.includes("\n")) return;
  event.preventDefault();
  input.value = log.slice(log.lastIndexOf("\n") + 1).trim().slice(0, LONGEST_QUERY);
  searchWords();
  recognise(log);
});
const linked = new URLSearchParams(location.search).get("q") ?? "";
if (LOOKS_LIKE_AN_ERROR.test(linked.slice(0, LONGEST_QUERY))) recognise(linked);
input.form.addEventListener("reset", () => recognise(""));

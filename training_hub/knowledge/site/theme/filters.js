// Filters above the lists of incidents. Their state is in the address, so that a filtered list can be linked to.
import { element } from "./common.js";

const release = (text) => /^\s*v?(\d+(?:\.\d+)*)/.exec(text)?.[1].split(".").map(Number);

function compare(first, second) {
  for (let at = 0; at < Math.max(first.length, second.length); at++) {
    const difference = (first[at] ?? 0) - (second[at] ?? 0);
    if (difference) return difference;
  }
  return 0;
}

// `steps` comes from filters.py.
function affects(steps, version) {
  const [edge, at, after] = steps.findLast(([edge]) => compare(edge, version) <= 0);
  return compare(edge, version) ? after : at;
}

function fits(facts, { library, version, from, status, evidence }) {
  const steps = facts.libraries[library];
  if ((status && facts.status !== status) || (evidence && facts.evidence !== evidence)) return false;
  if (!library) return true;
  if (!steps || !release(version)) return Boolean(steps);
  return affects(steps, release(version)) && !(release(from) && affects(steps, release(from)));
}

async function mount(rows) {
  const records = await (await fetch(new URL("filters.json", import.meta.url))).json();
  const all = Object.values(records);
  const field = (label, control) => element("label", {}, label, control);
  const choice = (name, values) =>
    element("select", { name }, new Option("any", ""), ...[...new Set(values)].sort().map((each) => new Option(each)));
  const version = (name, placeholder) => element("input", { name, placeholder, inputMode: "decimal", pattern: "\\s*v?\\d.*" });
  const count = element("output", {});
  const form = element(
    "form",
    { className: "filters", autocomplete: "off" },
    field("Library", choice("library", all.flatMap((facts) => Object.keys(facts.libraries)))),
    field("Version", version("version", "as 1.2.0")),
    field("Upgrading from", version("from", "as 0.20")),
    field("Status", choice("status", all.map((facts) => facts.status))),
    field("Evidence", choice("evidence", all.map((facts) => facts.evidence))),
    count,
  );
  const names = ["library", "version", "from", "status", "evidence"];
  const slugOf = (row) => row.querySelector("a").pathname.split("/").at(-2);
  const tables = [...new Set(rows.map((row) => row.closest("table")))];
  const block = (table) => table.closest(".md-typeset__scrollwrap") ?? table;
  const headingOf = (table) => (block(table).previousElementSibling.matches("h2") ? block(table).previousElementSibling : null);
  const isByLibrary = location.pathname.includes("/by-library/");

  function apply() {
    const controls = form.elements;
    controls.version.disabled = !controls.library.value;
    controls.from.disabled = controls.version.disabled || !release(controls.version.value);
    const wanted = Object.fromEntries(names.map((name) => [name, controls[name].disabled ? "" : controls[name].value]));
    for (const row of rows) row.hidden = !fits(records[slugOf(row)], wanted);
    for (const table of tables) {
      const heading = headingOf(table);
      // An incident is listed under each of its libraries, and once is enough.
      const isAnother = isByLibrary && wanted.library && heading.firstChild.textContent !== wanted.library;
      const hidden = isAnother || !table.querySelector("tbody tr:not([hidden])");
      const entries = heading ? document.querySelectorAll(`.md-nav--secondary a[href$="#${heading.id}"]`) : [];
      for (const node of [block(table), heading, ...entries]) node?.toggleAttribute("data-filtered", Boolean(hidden));
    }
    const distinct = (some) => new Set(some.map(slugOf)).size;
    const unread = [wanted.version, wanted.from].find((text) => text && !release(text));
    const remark = unread ? ` "${unread}" is no version, so it is not applied.` : release(wanted.from) ? " Only those that the upgrade brings." : "";
    count.value = `${distinct(rows.filter((row) => !row.hidden))} of ${distinct(rows)} incidents.${remark}`;
    const address = new URL(location);
    for (const name of names) wanted[name] ? address.searchParams.set(name, wanted[name]) : address.searchParams.delete(name);
    history.replaceState(null, "", address);
  }

  const given = new URLSearchParams(location.search);
  for (const name of names) form.elements[name].value = given.get(name) ?? "";
  form.oninput = apply;
  form.onsubmit = (event) => event.preventDefault();
  (headingOf(tables[0]) ?? block(tables[0])).before(form);
  apply();
}

const rows = [...document.querySelectorAll("article tr:has(> td[data-label='Incident'] > a[href^='../../incidents/'])")];
if (rows.length && location.pathname.includes("/knowledge/")) mount(rows);

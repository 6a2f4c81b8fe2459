export const site = new URL("..", import.meta.url);

// Children are nodes or text, and never parsed as HTML.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A record's text, with its code blocks and code spans.
export function prose(text) {
  const spans = (line) => line.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? element("code", {}, part) : part));
  return text
    .split(/\n?```\w*\n([^]*?)\n```\n?/)
    .flatMap((part, at) => (at % 2 ? element("code", { className: "block" }, part) : spans(part)));
}

export const pageOf = (slug) => new URL(`incidents/${slug}/`, site);

// Goes in front of the theme's search worker, which reads `-`, `+`, `:`, `^`, `~` and quotes as operators, and finds
// nothing for a flag or a line of a traceback. Here a query becomes plain words, and a flag its argument's name.
addEventListener("message", ({ data: message }) => {
  if (typeof message.data !== "string") return;
  const words = message.data
    .slice(-2000)
    .replace(/File "[^"]*", line \d+(, in \S+)?/g, " ")
    .replace(/(?<![\w-])--([a-z][\w-]*)/g, (_, flag) => flag.replaceAll("-", "_"))
    .match(/[\p{L}\p{N}_]+/gu);
  message.data = [...new Set(words)].slice(-24).join(" ");
});

// Goes in front of the theme's search worker, to change what it is asked and the order of what it finds.
{
  const wordsOf = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const phraseOf = (html) => ` ${wordsOf(html.replace(/<[^>]*>|&\w+;/g, "")).join(" ")} `;
  let phrase, anchors;

  // The theme reads `-`, `+`, `:`, `^`, `~` and quotes as operators, and so finds nothing for a flag or a traceback.
  addEventListener("message", ({ data: message }) => {
    anchors ??= new Set(message.data.docs.map((doc) => doc.location.split("#")[1])); // the first is the index
    if (typeof message.data !== "string") return;
    const text = message.data
      .slice(-2000)
      .replace(/File "[^"]*", line \d+(, in \S+)?/g, " ")
      .replace(/(?<![\w-])--([a-z][\w-]*)/g, (_, flag) => flag.replaceAll("-", "_"));
    const terms = [...new Set(text.match(/[\p{L}\p{N}_]+/gu))].slice(-24);
    phrase = ` ${wordsOf(text).join(" ")} `;
    // "learning rate" also means `learning_rate`.
    const name = terms.join("_").toLowerCase();
    message.data = [...terms, ...(terms[1] && anchors.has(name) ? [name] : [])].join(" ");
  });

  // It scores each word alone, and every longer word that starts with it. The whole query in a title counts for more.
  function weight({ title, tags = [] }) {
    if ([title, ...tags].some((each) => phraseOf(each) === phrase)) return 1e4;
    return phraseOf(title).includes(phrase) ? 100 : 1;
  }

  const post = self.postMessage.bind(self);
  self.postMessage = (message) => {
    for (const page of message.data?.items ?? []) {
      for (const section of page) section.score *= weight(section);
      page.sort((a, b) => b.score - a.score);
    }
    message.data?.items?.sort((a, b) => b[0].score - a[0].score);
    post(message);
  };
}

// The order of search results. Sphinx would rank a page highly for any one of the query's words in
// any heading. Here a heading must have them all, as must the page's task in TASKS (see conf.py).
var Scorer = {
  objNameMatch: 20,
  objPartialMatch: 6,
  objPrio: {},
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,

  score(result) {
    const [page, title, , description, score] = result;
    if (/Python (attribute|method|type)/.test(description)) {
      return Math.min(score, 9) + (title.includes(".LinearFit.") ? 3 : 0);
    }
    // Of fr.ols and fr.batch.ols, the shorter name comes first.
    if (page.startsWith("reference/")) return (description ? score : 4) - page.length / 100;
    if (!(page in TASKS)) return 5 + 5 * this.bestHeading(result);

    const position = Object.keys(TASKS).indexOf(page);
    const [heading, task] = [this.bestHeading(result), this.share(TASKS[page])];
    const bonus = (heading && 7 + 10 * heading) + (task && 10);
    return 6 + bonus + score / 100 - position / 1000;
  },

  // Point a result at its page's best heading, and return that heading's share.
  bestHeading(result) {
    const { alltitles, docnames, titles } = Search._index;
    const page = docnames.indexOf(result[0]);
    let best = 0;
    for (const [heading, places] of Object.entries(alltitles)) {
      const place = places.find(([file]) => file === page);
      const share = place ? this.share(heading) : 0;
      if (share > best) {
        best = share;
        result[1] = place[1] ? `${titles[page]} > ${heading}` : heading;
        result[2] = place[1] ? `#${place[1]}` : "";
      }
    }
    return best;
  },

  // Return the share of a text's words that are the query's, or 0 if it lacks any of those.
  share(text) {
    const query = this.stems(new URLSearchParams(location.search).get("q") ?? "");
    const words = this.stems(text);
    return query.every((word) => words.includes(word)) ? query.length / words.length : 0;
  },

  stems(text) {
    const words = splitQuery(text.toLowerCase()).filter((word) => !stopwords.has(word));
    return words.map((word) => new Stemmer().stemWord(word.replace("iz", "is")));
  },
};

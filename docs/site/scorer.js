// The order of search results. Many classes share their members, so those come after the guide.
var Scorer = {
  objNameMatch: 20,
  objPartialMatch: 6,
  objPrio: {},
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
  score([page, title, anchor, description, score]) {
    if (/Python (attribute|method)/.test(description)) {
      return Math.min(score, 7) + (title.includes(".LinearFit.") ? 3 : 0);
    }
    return /^(reference\/|CHANGELOG)/.test(page) ? score : score + 3;
  },
};

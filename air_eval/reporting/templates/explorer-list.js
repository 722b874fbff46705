// The list of questions, with its filters and what it says of them.
const PAGE_LENGTH = 20, MOST_TAG_VALUES = 200;
const LIST_KEYS = ["search", "source", "sort", "operation", "tag", "outcome", "pictured"];
const distinct = (values) => [...new Set(values)].filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
const operations = distinct(steps.operation.labels);
let matches = [];

const withSpecificity = () => " on which this source has a specificity";
const SORT_NEEDS = {
  vague: withSpecificity,
  specific: withSpecificity,
  lucky: (source) => (source.isCrowd ? " that most of these people" : " that this source") + " answered correctly",
  gap: (source) => (source === human ? ` with a gap, as gaps are measured to ${data.human} itself` : ` on which both this source and ${data.human} have a score`),
};

// Where all steps have one operation, only their words tell them apart.
const summaryOf = (row) => label(operations.length > 1 ? steps.operation : steps.words, row) + (steps.standIn[row] ? " (absent)" : "");

function numbersOf(question, source) {
  const [mean, specificity] = [source.means[question], specificityOf(question, source)];
  const numbers = element("span", "numbers", element("b", "", formatted(mean)));
  if (Number.isNaN(mean)) numbers.append(note(hasScores(question) ? "from this source" : "from any source"));
  else numbers.append(note(Number.isNaN(gapOf(question, source)) ? "AiR-E" : `humans ${formatted(human.means[question])}`));
  if (Number.isFinite(specificity)) numbers.append(note(`specificity ${formatted(specificity)}`));
  return numbers;
}

function listItem(question) {
  const source = chosenSource(), id = questions.ids[question], outcome = outcomeOf(question, source);
  const program = stepRows(question).map(summaryOf).filter(Boolean).join(operations.length > 1 ? " → " : ", ");
  const about = element("span", "note", element("span", "id", id), program && ` · ${program}`, element("span", outcomeClass(question, source), outcome && ` · ${outcome}`));
  const maps = picturesOf(question, source)?.maps;
  const picture = pictures.has(question) ? scene(question, { map: maps?.whole ?? maps?.["whole 0"] }, 96) : note("no picture", "blank");
  return element("li", "", button("", () => go({ question: id }), picture, element("span", "", titleOf(question), about), numbersOf(question, source)));
}

function extendList(length) {
  const list = byId("list");
  list.append(...matches.slice(list.children.length, length).map(listItem));
  byId("more").hidden = list.children.length >= matches.length;
}

function focusItem(index) {
  if (index < 0 || index >= matches.length || index > byId("list").children.length + 10 * PAGE_LENGTH) return;
  extendList(index + 1);
  byId("list").children[index].firstChild.focus();
}

function statusOf({ found, exact, hidden }, source) {
  const text = state.search.trim(), mayBeId = /^\S+$/.test(text) && (/\d/.test(text) || found.length + hidden === 0);
  const total = questions.ids.length.toLocaleString("en"), needs = (exact < 0 && SORT_NEEDS[state.sort]?.(source)) || "";
  return [
    exact < 0 && (mayBeId || whyLeftOut(text)) && absenceOf(text),
    exact >= 0 && !hasScores(exact) && `Question ${text} is in the study, but no source has a score on it.`,
    `${found.length ? counted(found.length, "question") : "No questions"}${needs}, of the study's ${total}.`,
    hidden > 0 && `The filters and the order hide ${hidden.toLocaleString("en")} more.`,
    found.length > 0 && "The score is the mean over a question's steps.",
    ...source.warnings.map((warning) => `Warning: ${warning}`),
  ].filter(Boolean).join(" ");
}

// A filter that all questions would pass is not offered. A tag with very many values is for the search.
for (const { name, labels } of questions.tags.filter((tag) => tag.labels.length > 1 && tag.labels.length <= MOST_TAG_VALUES)) {
  const options = distinct(labels).map((value) => new Option(value, JSON.stringify([name, value])));
  byId("tag").append(Object.assign(element("optgroup", "", ...options), { label: name }));
}
byId("tag").parentElement.hidden = byId("tag").length < 2;
byId("source").append(...sources.map(({ name }) => new Option(name, name)));
byId("operation").append(...operations.map((name) => new Option(name, name)));
byId("operation").parentElement.hidden = operations.length < 2;

watch(["sort"], () => {
  // An order by specificity would be empty for a source without step maps.
  if (SORT_NEEDS[state.sort] === withSpecificity && !chosenSource().own) amend({ source: sources.find(({ own }) => own).name });
});
watch(LIST_KEYS, () => {
  const result = search();
  matches = result.found;
  byId("status").textContent = statusOf(result, chosenSource());
  byId("list").replaceChildren();
  extendList(PAGE_LENGTH);
});

byId("more").onclick = () => {
  const first = byId("list").children.length;
  extendList(first + PAGE_LENGTH);
  focusItem(first);
};
byId("search").onkeydown = ({ key }) => { if (key === "Enter") setTimeout(focusItem, 0, 0); };
byId("list").onkeydown = (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!move) return;
  event.preventDefault();
  focusItem([...byId("list").children].indexOf(event.target.closest("li")) + move);
};

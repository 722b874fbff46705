// The list of questions and the viewer. Users' text only ever becomes text nodes.
const PAGE_LENGTH = 20;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const photos = new Map(data.photos);
const warnings = new Map(data.warnings);
const viewer = byId("viewer");
const distinct = (values) => [...new Set(values)].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
const operations = distinct(data.questions.flatMap((question) => question.steps.map((step) => step.operation)));
let matches = [];
let position = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// The photo and the map are stretched over the scene's own size, in which the regions are given.
function scene(question, heat, step) {
  const [width, height] = question.size;
  const picture = shape("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true });
  const stretched = { width, height, preserveAspectRatio: "none" };
  const [photo, isCrisp] = photos.get(question.image) ?? [];
  picture.append(photo ? shape("image", { ...stretched, href: photo, class: isCrisp ? "crisp" : "" }) : shape("rect", { width, height, class: "ground" }));
  if (heat) picture.append(shape("image", { ...stretched, href: heat, class: "heat" }));
  if (step?.standIn) picture.classList.add("stand-in");
  for (const line of ["rim", "region"]) {
    for (const [x, y, x1, y1] of step?.boxes ?? []) {
      picture.append(shape("rect", { x, y, width: x1 - x, height: y1 - y, class: line }));
    }
    if (step?.outline) picture.append(shape("path", { d: step.outline, transform: `scale(${step.cell})`, class: line }));
  }
  return picture;
}

const sourceOf = (question, name) => question.sources.find((source) => source.name === name);
const formatted = (score) => (score === null ? "no score" : score.toFixed(2).replace(/^-(?=0\.00)/, ""));
const textOf = (question) => question.text || `Question ${question.id}`;
const replyText = (source) => source?.reply?.map(([text]) => text).join("") ?? "";
const outcomeClass = (source) => (source.right === null ? "" : source.right ? "right" : "wrong");

function meanOf(values) {
  const known = values?.filter((value) => typeof value === "number") ?? [];
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}

function entryFor(question) {
  const source = sourceOf(question, byId("source").value);
  const human = source?.name === data.human ? null : meanOf(sourceOf(question, data.human)?.scores);
  const specificity = meanOf(source?.own?.map((own) => own?.specificity));
  return { question, source, mean: meanOf(source?.scores), human, specificity };
}

// Lowest key first. A question whose key is undefined does not belong in that order.
const SORT_KEYS = {
  worst: ({ mean }) => mean ?? Number.MAX_VALUE,
  best: ({ mean }) => (mean === null ? Number.MAX_VALUE : -mean),
  vague: ({ specificity }) => specificity ?? undefined,
  specific: ({ specificity }) => (specificity === null ? undefined : -specificity),
  lucky: ({ source, mean }) => (source.right && mean !== null ? mean : undefined),
  gap: ({ mean, human }) => (mean !== null && human !== null ? mean - human : undefined),
  id: () => 0,
};
const withSpecificity = () => " on which this source has a specificity";
const SORT_NEEDS = {
  vague: withSpecificity,
  specific: withSpecificity,
  lucky: () => (data.crowds.includes(byId("source").value) ? " that most of these people" : " that this source") + " answered correctly",
  gap: () => ` on which both this source and ${data.human} have a score`,
};

function passes({ question, source }) {
  const [operation, tag, outcome] = ["operation", "tag", "outcome"].map((id) => byId(id).value);
  const steps = question.steps.flatMap((step) => [step.words, step.remark]);
  const haystack = [question.id, question.image, question.text, question.answer, ...question.tags.map(([, value]) => value), ...steps, replyText(source)].join(" ").toLowerCase();
  return (
    source !== undefined &&
    byId("search").value.toLowerCase().split(/\s+/).every((word) => haystack.includes(word)) &&
    (!operation || question.steps.some((step) => step.operation === operation)) &&
    (!tag || question.tags.some((own) => JSON.stringify(own) === tag)) &&
    (!outcome || String(source.right) === outcome)
  );
}

// Where all steps have one operation, only their words tell them apart.
const summaryOf = (step) => (operations.length > 1 ? step.operation : step.words) + (step.standIn ? " (absent)" : "");

function listItem({ question, source, mean, human, specificity }, index) {
  const program = question.steps.map(summaryOf).filter(Boolean).join(operations.length > 1 ? " → " : ", ");
  const about = element("span", "note", `${[question.id, program].filter(Boolean).join(" · ")} `, element("span", outcomeClass(source), source.outcome && `· ${source.outcome}`));
  const numbers = element("span", "numbers", element("b", "", formatted(mean)), element("span", "note", human === null ? "AiR-E" : `humans ${formatted(human)}`));
  if (specificity !== null) numbers.append(element("span", "note", `specificity ${formatted(specificity)}`));
  const button = element("button", "", scene(question, source.heats[0]), element("span", "", textOf(question), about), numbers);
  button.addEventListener("click", () => open(index));
  return element("li", "", button);
}

function extendList(length) {
  const list = byId("list");
  const start = list.children.length;
  list.append(...matches.slice(start, length).map((entry, offset) => listItem(entry, start + offset)));
  byId("more").hidden = list.children.length >= matches.length;
}

function focusItem(index) {
  if (index < 0 || index >= matches.length) return;
  extendList(index + 1);
  byId("list").children[index].firstChild.focus();
}

function refresh() {
  const order = byId("sort").value;
  const key = SORT_KEYS[order];
  matches = data.questions.map(entryFor).filter((entry) => passes(entry) && key(entry) !== undefined);
  matches.sort((a, b) => key(a) - key(b) || a.question.id.localeCompare(b.question.id, "en", { numeric: true }));
  const count = `${matches.length || "No"} question${matches.length === 1 ? "" : "s"}`;
  byId("status").textContent = `${count}${SORT_NEEDS[order]?.() ?? ""}, of ${data.questions.length} on this page. The score is the mean over a question's steps.`;
  byId("status").append(...(warnings.get(byId("source").value) ?? []).map((text) => ` Warning: ${text}`));
  byId("list").replaceChildren();
  extendList(PAGE_LENGTH);
}

const tile = (question, heat, step, text) => element("div", "tile", scene(question, heat, step), element("span", "", text + (heat ? "" : ", no map kept")));

function ownTile(question, source, index) {
  const [own, step] = [source.own[index], question.steps[index]];
  const whole = element("span", "note", `whole map ${formatted(source.scores[index])}`);
  if (!own) return element("div", "", element("div", "tile lacking", scene(question, null, step), element("span", "", "no map of its own")), whole);
  const specificity = element("span", "", `specificity ${own.specificity === null ? "none" : formatted(own.specificity)}`);
  const words = own.words ? [element("q", "", own.words)] : [];
  return element("div", "own", tile(question, own.heat, step, `own step ${formatted(own.score)}`), specificity, whole, ...words);
}

function replyOf(source) {
  const pieces = source.reply.flatMap(([text, steps]) => (steps.length ? [element("mark", "", text), element("sup", "", steps.join(","))] : text));
  return element("p", "reply", element("span", "note", "Reply: "), ...pieces, element("span", "note", source.isCutOff ? " [cut off]" : ""));
}

// Beside step maps, a first column holds each source's whole map.
function sourceStrip(question, source, showsWhole) {
  const marks = source.marks.flatMap((mark) => [" ", element("span", "mark", mark)]);
  const hasOneMap = source.heats.length === 1;
  const remarks = [...(warnings.get(source.name) ?? []), ...(showsWhole && hasOneMap && !source.own ? ["no step maps"] : [])];
  const label = element("div", "", element("b", "", source.name), ...marks, element("span", `note ${outcomeClass(source)}`, source.outcome), ...remarks.map((text) => element("span", "note", text)));
  const tiles = question.steps.map((step, index) =>
    source.own ? ownTile(question, source, index) : tile(question, source.heats[hasOneMap ? 0 : index], step, formatted(source.scores[index])));
  if (showsWhole) tiles.unshift(hasOneMap ? tile(question, source.heats[0], null, "whole map") : element("div", ""));
  return element("div", "strip", label, ...tiles, ...(source.reply ? [replyOf(source)] : []));
}

function open(index) {
  if (index < 0 || index >= matches.length) return;
  position = index;
  const { question, source: chosen } = matches[index];
  byId("viewer-title").textContent = textOf(question);
  const facts = [question.answer && `Answer: ${question.answer}`, ...question.tags.map(([name, value]) => `${name}: ${value}`), `id ${question.id}`, `${index + 1} of ${matches.length}`];
  byId("viewer-about").textContent = facts.filter(Boolean).join(" · ");
  const heads = question.steps.map((step, number) =>
    element("div", "", element("b", "", `${number} ${step.operation}`), step.words, element("span", "note", step.remark)));
  const showsWhole = question.sources.some((source) => source.own);
  if (showsWhole) heads.unshift(element("div", "", element("b", "", "Whole map")));
  const sources = [chosen, ...question.sources.filter((source) => source !== chosen)];
  const steps = byId("steps");
  steps.style.setProperty("--steps", heads.length);
  steps.style.setProperty("--aspect", question.size[0] / question.size[1]);
  steps.replaceChildren(element("div", "strip heads", element("div", ""), ...heads), ...sources.map((source) => sourceStrip(question, source, showsWhole)));
  byId("previous").disabled = index === 0;
  byId("next").disabled = index === matches.length - 1;
  if (!viewer.open) viewer.showModal();
  if (document.activeElement.disabled || !viewer.contains(document.activeElement)) steps.focus();
  steps.scrollTo(0, 0);
}

function fill(id, values) {
  byId(id).append(...values.map((value) => new Option(value, value)));
}

// A filter that all questions would pass is not offered.
function fillTags() {
  const tags = data.questions.flatMap((question) => question.tags);
  for (const name of distinct(tags.map(([own]) => own))) {
    const values = tags.filter(([own]) => own === name).map(([, value]) => value);
    if (values.length === data.questions.length && new Set(values).size === 1) continue;
    const group = element("optgroup", "", ...distinct(values).map((value) => new Option(value, JSON.stringify([name, value]))));
    group.label = name;
    byId("tag").append(group);
  }
  byId("tag").parentElement.hidden = byId("tag").length < 2;
}

fill("source", data.sources);
fill("operation", operations);
byId("operation").parentElement.hidden = operations.length < 2;
fillTags();

// An order by specificity would be empty for a source without step maps.
byId("sort").addEventListener("input", ({ target }) => {
  const lacksMaps = SORT_NEEDS[target.value] === withSpecificity && !data.withStepMaps.includes(byId("source").value);
  if (lacksMaps) byId("source").value = data.withStepMaps[0];
});
document.querySelector(".controls").addEventListener("input", refresh);
byId("more").addEventListener("click", () => {
  const first = byId("list").children.length;
  extendList(first + PAGE_LENGTH);
  focusItem(first);
});
byId("list").addEventListener("keydown", (event) => {
  const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!move) return;
  event.preventDefault();
  focusItem([...byId("list").children].indexOf(event.target.closest("li")) + move);
});
byId("previous").addEventListener("click", () => open(position - 1));
byId("next").addEventListener("click", () => open(position + 1));
byId("close").addEventListener("click", () => viewer.close());
viewer.addEventListener("close", () => focusItem(position));
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const move = { n: 1, p: -1 }[event.key.toLowerCase()];
  if (viewer.open && move) {
    open(position + move);
  } else if (!viewer.open && event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
refresh();

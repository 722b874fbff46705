// Which questions the list holds, and in which order.
const human = sourceNamed(data.human);
const gapOf = (question, source) => (source === human ? NaN : source.means[question] - human?.means[question]);
const specificityOf = (question, source) => source.own?.meanSpecificity[question];
const orLast = (key) => (Number.isNaN(key) ? Number.MAX_VALUE : key);

// Lowest key first. A question whose key is no number does not belong in that order.
const SORT_KEYS = {
  worst: (question, source) => orLast(source.means[question]),
  best: (question, source) => orLast(-source.means[question]),
  vague: specificityOf,
  specific: (question, source) => -specificityOf(question, source),
  lucky: (question, source) => (outcomeClass(question, source) === "right" ? source.means[question] : NaN),
  gap: gapOf,
  id: (question) => questions.ids[question].length,
};
let sorted = {};

// Those that the source lacks come last, so that a search still finds them.
function inOrder(source, order) {
  if (sorted.source !== source || sorted.order !== order) {
    const { ids } = questions, keys = new Float64Array(ids.length).map((_, question) => SORT_KEYS[order](question, source));
    const byIds = (a, b) => (order !== "id" ? 0 : ids[a] < ids[b] ? -1 : 1);
    const all = range(ids.length).filter((question) => !Number.isNaN(keys[question]));
    sorted = { source, order, all: all.sort((a, b) => source.attended[b] - source.attended[a] || keys[a] - keys[b] || byIds(a, b)) };
  }
  return sorted.all;
}

const stepOwners = new Uint32Array(firstSteps.at(-1));
questions.stepCounts.forEach((count, question) => stepOwners.fill(question, firstSteps[question], firstSteps[question] + count));
const idColumn = { labels: questions.ids, codes: range(questions.ids.length) };

// Flag the questions that have a row with one of the column's labels that are `wanted`.
function flagRows(flags, { codes }, wanted, owners) {
  if (!wanted.includes(true)) return flags;
  for (let row = 0; row < codes.length; row++) if (wanted[codes[row]]) flags[owners ? owners[row] : row] = 1;
  return flags;
}

const noFlags = () => new Uint8Array(questions.ids.length);

function holding(word, source) {
  const flags = noFlags();
  const wanted = (column) => (column.lowered ??= column.labels.map((text) => text.toLowerCase())).map((text) => text.includes(word));
  for (const column of [idColumn, questions.image, questions.text, questions.answer, ...questions.tags]) flagRows(flags, column, wanted(column));
  for (const column of [steps.words, steps.remark]) flagRows(flags, column, wanted(column), stepOwners);
  for (const question of pictures.keys()) {
    if (picturesOf(question, source)?.reply?.map(([text]) => text).join("").toLowerCase().includes(word)) flags[question] = 1;
  }
  return flags;
}

function filters(source) {
  const flagged = (column, value, owners) => {
    const flags = flagRows(noFlags(), column, column.labels.map((text) => text === value), owners);
    return (question) => flags[question];
  };
  const [name, value] = state.tag ? JSON.parse(state.tag) : [];
  return [
    state.operation && flagged(steps.operation, state.operation, stepOwners),
    state.tag && flagged(questions.tags.find((tag) => tag.name === name), value),
    state.outcome && ((question) => outcomeClass(question, source) === state.outcome),
    state.pictured && ((question) => pictures.has(question)),
  ].filter(Boolean);
}

// A question whose id is the search comes first, whatever the filters. `hidden` counts the others that those keep out.
function search() {
  const source = chosenSource(), text = state.search.trim(), exact = text ? questions.ids.indexOf(text) : -1;
  const flags = text ? text.toLowerCase().split(/\s+/).map((word) => holding(word, source)) : [source.attended];
  const isFound = (question) => question !== exact && flags.every((own) => own[question]), tests = filters(source);
  const found = inOrder(source, byId("sort").value).filter((question) => isFound(question) && tests.every((test) => test(question)));
  const hidden = text ? idColumn.codes.filter(isFound).length - found.length : 0;
  return { found: exact < 0 ? found : [exact].concat(found), exact, hidden };
}

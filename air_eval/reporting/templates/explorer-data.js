// The study's columns, as reporting/packing.py packs them. A question is its number, and a score is in hundredths.
async function inflate(base64) {
  const stream = new Response(bytes(base64)).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function integers(planes, { width }) {
  if (width === 1) return planes;
  const length = planes.length / width, values = new Uint32Array(length);
  for (let plane = 0; plane < width; plane++) {
    for (let at = 0, from = plane * length; at < length; at++) values[at] |= planes[from + at] << (8 * plane);
  }
  return values;
}

function scoresOf(planes, column) {
  const values = new Float32Array(integers(planes, column));
  for (let at = 0; at < values.length; at++) values[at] = values[at] ? values[at] + column.below : NaN;
  return values;
}

const UNPACKERS = { bytes: (content) => content, json: (content) => JSON.parse(new TextDecoder().decode(content)), integers, scores: scoresOf };

async function unpack(node) {
  if (node === null || typeof node !== "object") return node;
  if (node.packed) return UNPACKERS[node.packed](await inflate(node.deflated), node);
  await Promise.all(Object.keys(node).map(async (key) => { node[key] = await unpack(node[key]); }));
  return node;
}

const data = await unpack(JSON.parse(byId("data").textContent));
const { questions, steps, sources } = data;
const pictures = new Map(data.pictures);
const firstSteps = new Uint32Array(questions.ids.length + 1);
questions.stepCounts.forEach((count, question) => { firstSteps[question + 1] = firstSteps[question] + count; });

const label = (column, row) => column.labels[column.codes[row]];
const stepRows = (question) => range(questions.stepCounts[question]).map((step) => firstSteps[question] + step);
const sourceNamed = (name) => sources.find((source) => source.name === name);
const chosenSource = () => sourceNamed(state.source) ?? sources[0];
const picturesOf = (question, source) => pictures.get(question)?.sources.find((own) => own.name === source.name);
const titleOf = (question) => label(questions.text, question) || `Question ${questions.ids[question]}`;
const outcomeOf = (question, source) => source.outcome.map((part) => label(part, question)).filter(Boolean).join(", ");
const outcomeClass = (question, source) => ["", "wrong", "right"][source.right[question]];
const hasScores = (question) => sources.some((source) => source.isStored && Number.isFinite(source.means[question]));
const formatted = (score) => (Number.isFinite(score) ? (score / 100).toFixed(2) : "no score");

const whyLeftOut = (id) => data.leftOut.find(([, ids]) => ids.includes(id))?.[0];
const absenceOf = (id) => (whyLeftOut(id) ? `Question ${id} was left out of the study: ${whyLeftOut(id)}.` : `The study has no question with the id “${id}”.`);

// For each frame, its scores on the question's steps. Undefined where the page does not hold them.
function frameScores(question, { frames }) {
  if (!frames) return undefined;
  let rows = 0;
  frames.firstRows ??= new Map([...frames.questions].map((own) => [own, (rows += questions.stepCounts[own]) - questions.stepCounts[own]]));
  const first = frames.firstRows.get(question), count = frames.labels.length;
  if (first === undefined) return undefined;
  return range(count).map((frame) => range(questions.stepCounts[question]).map((step) => frames.scores[(first + step) * count + frame]));
}

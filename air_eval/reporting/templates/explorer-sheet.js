// What there is to see of a question in the present state: a column a step and a row a source. The viewer and the saved picture show it.
const MOST_IN_COURSE = 6;
const replyLetters = (own) => [...own.reply.map(([text]) => text).join("")];

// What the slider can run over. Sources whose frames have the same labels share an axis, and move together.
function axesOf(question, present) {
  const axes = [];
  for (const source of present) {
    const scores = frameScores(question, source), own = picturesOf(question, source);
    if (scores) {
      const { kind, labels } = source.frames, name = `${kind === "time" ? "time bin" : kind}s`;
      let axis = axes.find((other) => other.key === "frame" && labels.every((text, frame) => text === (other.labels[frame] ?? text)));
      if (!axis) axes.push(axis = { name: axes.some((other) => other.name === name) ? `${name} of ${source.name}` : name, key: "frame", labels, scores: new Map() });
      if (labels.length > axis.labels.length) axis.labels = labels;
      axis.scores.set(source, scores);
    }
    if (own?.spans?.length) {
      const letters = replyLetters(own), labels = own.spans.map((span) => `“${letters.slice(...span).join("")}”`);
      axes.push({ name: `words of ${source.name}`, key: "word", labels, scores: new Map([[source, own.wordScores]]) });
    }
  }
  return axes;
}

function tileOf(question, map, step, text) {
  return { map, step, text: text + (map || !pictures.has(question) ? "" : ", no map kept"), notes: [] };
}

const lackingTile = (step, text) => ({ step, text, isLacking: true, notes: [] });

function ownTile(question, source, step) {
  const row = firstSteps[question] + step, own = picturesOf(question, source), whole = `whole map ${formatted(source.scores[row])}`;
  if (!source.own.hasMap[row]) return { ...lackingTile(step, "no map of its own"), notes: [whole] };
  const specificity = source.own.specificity[row], words = own?.stepWords[step];
  const notes = [`specificity ${Number.isNaN(specificity) ? "none" : formatted(specificity)}`, whole, ...(words ? [`“${words}”`] : [])];
  return { ...tileOf(question, own?.maps[`step ${step}`], step, `own step ${formatted(source.own.scores[row])}`), notes };
}

// `columns` holds each column's step, which is undefined for that of the whole map.
function tilesOf(question, source, columns, axis, frame) {
  const maps = picturesOf(question, source)?.maps ?? {};
  if (frame >= 0 && axis.scores.has(source)) {
    const scores = axis.scores.get(source)[frame], map = maps[`${axis.key} ${frame}`];
    // Where no step has a region, a frame has no scores although it has a map.
    if (!map && !scores?.some(Number.isFinite) && Number.isFinite(source.means[question])) return columns.map((step) => lackingTile(step, `no map for ${axis.labels[frame]}`));
    return columns.map((step) => tileOf(question, map, step, step === undefined ? axis.labels[frame] : formatted(scores?.[step])));
  }
  return columns.map((step) => {
    if (step === undefined) return source.hasOneMap ? tileOf(question, maps.whole, step, "whole map") : lackingTile(step, "no whole map");
    if (source.own) return ownTile(question, source, step);
    return tileOf(question, maps[`whole ${step}`] ?? maps.whole, step, formatted(source.scores[firstSteps[question] + step]));
  });
}

// A step's scores in a few time bins, so that its course shows at a glance, and on paper.
function courseOf(question, source, step) {
  if (source.frames?.kind !== "time" || source.frames.labels.length > MOST_IN_COURSE) return "";
  const course = frameScores(question, source)?.map((scores) => scores[step]);
  return course?.some(Number.isFinite) ? course.map(formatted).join(" → ") : "";
}

function rowOf(question, source, columns, axis, frame) {
  const moves = frame >= 0 && axis.scores.has(source), own = picturesOf(question, source);
  const courses = columns.map((step) => courseOf(question, source, step));
  const tiles = tilesOf(question, source, columns, axis, frame).map((tile, column) => ({ ...tile, notes: [...tile.notes, courses[column]].filter(Boolean) }));
  const remarks = [
    source.meaning,
    courses.some(Boolean) && "→ bin by bin",
    columns.includes(undefined) && source.hasOneMap && !source.own && "no step maps",
    own?.reply?.length && !own.spans.length && "its words' maps were not kept",
  ];
  const moment = moves ? axis.labels[frame] : frame < 0 || source.own ? "" : "whole map";
  return { source, moment, outcome: outcomeOf(question, source), remarks: remarks.filter(Boolean), tiles };
}

function headOf(question, step, frame) {
  if (step === undefined) return { title: frame < 0 ? "Whole map" : "Map alone", words: "", remark: "" };
  const row = firstSteps[question] + step;
  return { title: `${step} ${label(steps.operation, row)}`, words: label(steps.words, row), remark: label(steps.remark, row) };
}

// `frame` is -1 for the whole maps. `enlarged` is the column of the one row that is left, or -1.
function sheetOf(question) {
  const present = [...new Set([chosenSource(), ...sources])].filter((source) => source.attended[question]);
  const zoomed = pictures.has(question) && present.find(({ name }) => name === state.zoom);
  const shown = zoomed ? [zoomed] : present, axes = axesOf(question, present).filter(({ scores }) => shown.some((source) => scores.has(source)));
  const axis = axes.find(({ name }) => name === state.over) ?? axes[0];
  const isKnown = /^\d+$/.test(state.frame) && (!state.over || state.over === axis?.name) && axis?.labels[Number(state.frame)] !== undefined;
  const frame = isKnown ? Number(state.frame) : -1;
  // Beside step maps, a first column holds each source's whole map.
  const columns = [...(pictures.has(question) && present.some(({ own }) => own) ? [undefined] : []), ...range(questions.stepCounts[question])];
  const answer = label(questions.answer, question), tags = questions.tags.filter((tag) => label(tag, question));
  const lacking = sources.filter((source) => source.isStored && !source.attended[question]).map(({ name }) => name);
  return {
    question, axes, axis, frame,
    title: titleOf(question),
    facts: [answer && `Answer: ${answer}`, ...tags.map((tag) => `${tag.name}: ${label(tag, question)}`), `id ${questions.ids[question]}`].filter(Boolean),
    heads: columns.map((step) => headOf(question, step, frame)),
    rows: shown.map((source) => rowOf(question, source, columns, axis, frame)),
    lacking: lacking.length ? `No map of this question: ${lacking.join(", ")}.` : "",
    enlarged: zoomed ? Math.max(columns.findIndex((step) => String(step ?? "") === state.step), 0) : -1,
  };
}

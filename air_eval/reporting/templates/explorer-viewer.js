// The dialog that shows one question's sheet.
const viewer = byId("viewer"), area = byId("steps");
const CLOSED = { question: "", zoom: "", step: "", over: "", frame: "" };
let sheet = null, position = -1;

const quoted = (word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function commandFor(id) {
  if (data.folder === null) return `air_eval.show(study, ${JSON.stringify(id)})`;
  const words = [data.folder, id];
  return ["air show", ...(words.some((word) => word.startsWith("-")) ? ["--"] : []), ...words.map(quoted)].join(" ");
}

// A key by which the same button gets the focus again when the sheet is drawn anew.
const keyed = (node, key) => Object.assign(node, { key });
const columnState = (tile) => String(tile.step ?? "");

function tileNode({ source, tiles }, column) {
  const tile = tiles[column], text = element("span", "score", tile.text), notes = tile.notes.map((own) => note(own));
  if (!pictures.has(sheet.question)) return element("div", "plain", text, ...notes);
  const enlarge = button(tile.isLacking ? "tile lacking" : "tile", () => go({ zoom: source.name, step: columnState(tile) }), scene(sheet.question, tile, Math.min(innerWidth / 2, 290)), text);
  enlarge.setAttribute("aria-label", `Enlarge ${source.name} on ${sheet.heads[column].title}: ${tile.text}`);
  return element("div", "", keyed(enlarge, `${source.name} ${columnState(tile)}`), ...notes);
}

// Pieces that mention steps are marked. Each word that has a map moves the slider to it.
function replyNodes(source) {
  const own = picturesOf(sheet.question, source);
  if (!own?.reply) return [];
  const letters = replyLetters(own), over = `words of ${source.name}`, current = sheet.axis?.name === over ? sheet.frame : -1;
  let done = 0, word = 0;
  const pieces = own.reply.flatMap(([text, named]) => {
    const end = done + [...text].length, nodes = [], upTo = (place) => letters.slice(done, done = place).join("");
    for (; own.spans[word]?.[1] <= end; word++) {
      const frame = String(word), onclick = () => { stopPlaying(); amend({ over, frame }); };
      nodes.push(upTo(own.spans[word][0]), Object.assign(element("span", word === current ? "word shown" : "word", upTo(own.spans[word][1])), { onclick }));
    }
    nodes.push(upTo(end));
    return named.length ? [element("mark", "", ...nodes), element("sup", "", named.join(","))] : nodes;
  });
  return [element("p", "reply across", note("Reply: "), ...pieces, note(own.isCutOff ? " [cut off]" : ""))];
}

function labelNode({ source, moment, outcome, remarks }) {
  const marks = source.marks.flatMap((mark) => [" ", element("span", "mark", mark)]);
  return element("div", "who", element("b", "", source.name), ...marks, note(moment, "moment"), note(outcome, outcomeClass(sheet.question, source)), ...remarks.map((text) => note(text)));
}

const footNodes = ({ source }) => [...replyNodes(source), ...source.warnings.map((warning) => note(`Warning: ${warning}`, "across"))];
const headNodes = ({ title, words, remark }) => [element("b", "", title), words, note(remark)];

function gridNodes() {
  const strips = sheet.rows.map((row) => element("div", "strip", labelNode(row), ...row.tiles.map((_, column) => tileNode(row, column)), ...footNodes(row)));
  return [element("div", "strip heads", element("div", "who"), ...sheet.heads.map((head) => element("div", "", ...headNodes(head)))), ...strips, note(sheet.lacking)];
}

function enlargedNodes() {
  const [row] = sheet.rows;
  const choices = row.tiles.map((tile, column) => {
    const choice = button("", () => amend({ step: columnState(tile) }), ...headNodes(sheet.heads[column]), element("span", "score", tile.text), ...tile.notes.map((own) => note(own)));
    choice.setAttribute("aria-pressed", column === sheet.enlarged);
    return keyed(choice, `${row.source.name} ${columnState(tile)}`);
  });
  const side = element("div", "beside", labelNode(row), element("div", "choices", ...choices), ...footNodes(row));
  return [element("div", "enlarged", scene(sheet.question, row.tiles[sheet.enlarged], Math.min(innerWidth, innerHeight, 1000)), side)];
}

function showSheet() {
  const focused = document.activeElement.key, { question } = sheet, size = pictures.get(question)?.size ?? [1, 1];
  area.style.setProperty("--steps", sheet.heads.length);
  area.style.setProperty("--aspect", size[0] / size[1]);
  area.replaceChildren(...(sheet.enlarged < 0 ? gridNodes() : enlargedNodes()));
  [...area.querySelectorAll("button")].find(({ key }) => key === focused)?.focus({ preventScroll: true });
  const word = area.querySelector(".word.shown");
  word?.closest(".reply").scrollTo(0, word.offsetTop - 48);
}

function showViewer() {
  if (!state.question) {
    if (viewer.open) viewer.close();
    if (sheet) focusItem(position);
    sheet = null;
    return;
  }
  const question = questions.ids.indexOf(state.question), before = sheet;
  sheet = question < 0 ? null : sheetOf(question);
  position = matches.indexOf(question);
  const place = position < 0 ? [] : [`${(position + 1).toLocaleString("en")} of ${matches.length.toLocaleString("en")}`];
  byId("viewer-title").textContent = sheet?.title ?? absenceOf(state.question);
  byId("viewer-about").textContent = [...(sheet?.facts ?? []), ...place].join(" · ");
  byId("unscored").hidden = !sheet || hasScores(question);
  byId("unpictured").hidden = !sheet || pictures.has(question);
  byId("command").textContent = commandFor(state.question);
  for (const node of viewer.querySelectorAll(".of-pictures")) node.hidden = !pictures.has(question);
  byId("previous").disabled = position <= 0;
  byId("next").disabled = position < 0 || position === matches.length - 1;
  byId("close").textContent = sheet?.enlarged >= 0 ? "All sources" : "Close";
  showPlayer(sheet ?? {});
  if (sheet) showSheet();
  else area.replaceChildren();
  if (!viewer.open) viewer.showModal();
  if (document.activeElement.disabled || !viewer.contains(document.activeElement)) area.focus();
  if (before?.question !== question || before.enlarged < 0 !== sheet.enlarged < 0) area.scrollTo(0, 0);
}

function leave() {
  go(sheet?.enlarged >= 0 ? { zoom: "", step: "" } : CLOSED);
}

function turn(move) {
  const question = position < 0 ? undefined : matches[position + move];
  if (question !== undefined) amend({ question: questions.ids[question], ...(sheet.axis?.key === "word" && { frame: "" }) });
}

watch(["question", "zoom", "step", "over", "frame", "attention", "regions", ...LIST_KEYS], showViewer);
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
byId("close").onclick = leave;
byId("save").onclick = () => savePicture(sheet);
// The browser may close it too, as on a phone's gesture.
viewer.onclose = () => { if (state.question && !viewer.open) go(CLOSED); };
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = viewer.open ? { n: () => turn(1), p: () => turn(-1), escape: leave } : { "/": () => byId("search").focus() };
  const action = keys[event.key.toLowerCase()];
  if (!action || event.target === byId("search")) return;
  event.preventDefault();
  action();
});

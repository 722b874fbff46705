// The sheet as a PNG file.
const MARGIN = 24, GAP = 10, LABEL_WIDTH = 200, TILE_SIDE = 340, LARGE_SIDE = 1100, SOFT = "#59626e";
const fontOf = ({ size = 16, isBold }) => `${isBold ? "600 " : ""}${size}px system-ui, sans-serif`;

// Broken at spaces, or anywhere in a word that is too long.
function wrapped(context, text, width) {
  const lines = [""], fits = (line) => context.measureText(line.trimEnd()).width <= width;
  for (const word of text.replace(/\s+/g, " ").split(/(?<= )/)) {
    for (const piece of fits(word) ? [word] : word) {
      if (!fits(lines.at(-1) + piece)) lines.push("");
      lines[lines.length - 1] += piece;
    }
  }
  return lines;
}

// Draw the sheet, and return the size that it needs.
function drawSheet(context, { question, title, facts, heads, rows, enlarged }) {
  const [sceneWidth, sceneHeight] = pictures.get(question).size, isLarge = enlarged >= 0;
  const tileWidth = Math.max(Math.round(((isLarge ? LARGE_SIDE : TILE_SIDE) * sceneWidth) / Math.max(sceneWidth, sceneHeight)), 120);
  const shown = isLarge ? [enlarged] : range(heads.length), left = (place) => MARGIN + LABEL_WIDTH + GAP + place * (tileWidth + GAP);
  const width = left(shown.length) - GAP - MARGIN;
  const write = (x, y, within, ...paragraphs) => {
    for (const [text, style = {}] of paragraphs.filter(([own]) => own)) {
      Object.assign(context, { font: fontOf(style), fillStyle: style.colour ?? "#1b1f24", textBaseline: "top" });
      for (const line of wrapped(context, text, within)) {
        context.fillText(line, x, y);
        y += Math.round(1.3 * (style.size ?? 16));
      }
    }
    return y;
  };
  const bold = { isBold: true }, soft = { size: 14, colour: SOFT };
  let y = write(MARGIN, MARGIN, width, [title, { size: 22, isBold: true }], [facts.join(" · "), soft]) + GAP;
  y = Math.max(...shown.map((column, place) => write(left(place), y, tileWidth, [heads[column].title, bold], [heads[column].words], [heads[column].remark, soft])));
  for (const { source, moment, outcome, remarks, tiles } of rows) {
    const top = y + GAP, about = [source.marks.join(", "), outcome, ...remarks, ...source.warnings].map((text) => [text, soft]);
    const bottoms = shown.map((column, place) => {
      const { text, notes } = tiles[column], picture = drawScene(element("canvas"), question, tiles[column], tileWidth, isLarge ? 2 : 1.2);
      context.drawImage(picture, left(place), top);
      return write(left(place), top + picture.height + 5, tileWidth, [text, bold], ...notes.map((own) => [own, soft]));
    });
    y = Math.max(write(MARGIN, top, LABEL_WIDTH, [source.name, bold], [moment], ...about), ...bottoms);
  }
  const foot = byId("foot").textContent;
  return { width: width + 2 * MARGIN, height: write(MARGIN, y + 2 * GAP, width, [foot, { ...soft, size: 12 }]) + MARGIN };
}

async function savePicture(sheet) {
  await loadPhoto(sheet.question);
  const canvas = element("canvas"), context = canvas.getContext("2d");
  Object.assign(canvas, drawSheet(context, sheet));
  Object.assign(context, { fillStyle: "#fff" }).fillRect(0, 0, canvas.width, canvas.height);
  drawSheet(context, sheet);
  const name = questions.ids[sheet.question].replace(/[^\p{L}\p{N}_-]+/gu, "-").slice(0, 100);
  save(canvas.toDataURL(), `question-${name}.png`);
}

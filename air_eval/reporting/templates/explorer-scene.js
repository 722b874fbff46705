// A question's photo, a map and a step's regions on a canvas. All are stretched over the scene's own size.
const HEAT_SIDE = 160;
const photos = new Map(data.photos.map(([imageId, [address, isTiny]]) => [imageId, { address, isTiny }]));
const palette = bytes(data.look.palette);
const recentHeats = new Map();

const photoOf = (question) => photos.get(label(questions.image, question));

function loadPhoto(question) {
  const photo = photoOf(question);
  return photo && (photo.loaded ??= new Promise((resolve) => {
    const image = Object.assign(new Image(), { onload: () => resolve(photo.image = image), src: photo.address });
  }));
}

function heatOf(place, side) {
  const key = `${place} ${side}`;
  if (!recentHeats.has(key)) {
    if (recentHeats.size > 200) recentHeats.clear();
    recentHeats.set(key, paintHeat(element("canvas"), mapAt(data.levels, ...place), palette, side, side));
  }
  return recentHeats.get(key);
}

function drawRegions(context, question, step, scale, weight) {
  const { boxes, outline, cell } = pictures.get(question).regions[step], path = new Path2D();
  for (const [x, y, x1, y1] of boxes) path.rect(x * scale, y * scale, (x1 - x) * scale, (y1 - y) * scale);
  path.addPath(new Path2D(outline), new DOMMatrix().scale(cell * scale));
  // Thinner for masks, whose lines would otherwise hide their small parts.
  const width = weight * (outline ? 1.3 : 1.8);
  Object.assign(context, { strokeStyle: "#000", lineWidth: 2 * width, lineJoin: "round", lineCap: outline ? "round" : "butt" }).stroke(path);
  if (steps.standIn[firstSteps[question] + step]) context.setLineDash([5 * weight, 4 * weight]);
  Object.assign(context, { strokeStyle: data.look.region, lineWidth: width }).stroke(path);
}

// `weight` is how many of the canvas's pixels make one of the page's.
function drawScene(canvas, question, { map, step, isLacking }, width, weight = 1) {
  const [sceneWidth, sceneHeight] = pictures.get(question).size, photo = photoOf(question);
  const height = Math.max(Math.round((width * sceneHeight) / sceneWidth), 1);
  const context = Object.assign(canvas, { width, height }).getContext("2d");
  Object.assign(context, { fillStyle: isLacking ? "#fff" : data.look.ground }).fillRect(0, 0, width, height);
  Object.assign(context, { globalAlpha: isLacking ? 0.3 : 1, imageSmoothingEnabled: !photo?.isTiny, imageSmoothingQuality: "high" });
  if (photo?.image) context.drawImage(photo.image, 0, 0, width, height);
  else Object.assign(context, { fillStyle: data.look.ground }).fillRect(0, 0, width, height);
  Object.assign(context, { globalAlpha: data.look.opacity, imageSmoothingEnabled: true, imageSmoothingQuality: "low" });
  if (map && !state.attention) context.drawImage(heatOf(map, HEAT_SIDE * (width > 800 ? 2 : 1)), 0, 0, width, height);
  context.globalAlpha = 1;
  if (step !== undefined && !state.regions) drawRegions(context, question, step, width / sceneWidth, weight);
  return canvas;
}

// A canvas whose longer side has about `side` of the page's pixels.
function scene(question, tile, side) {
  const [width, height] = pictures.get(question).size, weight = Math.min(devicePixelRatio, 2), canvas = element("canvas");
  const draw = () => drawScene(canvas, question, tile, Math.ceil((weight * side * width) / Math.max(width, height)), weight);
  if (photoOf(question) && !photoOf(question).image) {
    canvas.setAttribute("aria-busy", true);
    loadPhoto(question).then(() => draw().removeAttribute("aria-busy"));
  }
  return draw();
}

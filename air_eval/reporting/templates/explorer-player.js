// The slider and Play, over a sheet's time bins, glimpses, layers or words.
const PLAY_MILLISECONDS = 8000, SLOWEST = 1000, FASTEST = 400;
const slider = byId("frame");
let playing = null;

const moveTo = (frame) => amend({ over: byId("over").value, frame: frame < 0 ? "" : String(frame) });

function stopPlaying() {
  clearInterval(playing);
  playing = null;
  byId("play").textContent = "Play";
}

function showPlayer({ axes, axis, frame }) {
  byId("player").hidden = !axis;
  if (!axis) return;
  const names = axes.map(({ name }) => name), position = axis.labels[frame] ?? "whole map";
  if (names.join() !== [...byId("over").options].map(({ value }) => value).join()) byId("over").replaceChildren(...names.map((name) => new Option(name, name)));
  byId("over").value = axis.name;
  Object.assign(slider, { max: axis.labels.length - 1, value: frame }).setAttribute("aria-valuetext", position);
  byId("moment").textContent = position;
}

byId("play").onclick = () => {
  if (playing) return stopPlaying();
  const last = Number(slider.max), advance = () => {
    moveTo(slider.valueAsNumber < last ? slider.valueAsNumber + 1 : 0);
    if (slider.valueAsNumber === last) stopPlaying();
  };
  byId("play").textContent = "Stop";
  playing = setInterval(advance, Math.min(Math.max(PLAY_MILLISECONDS / (last + 1), FASTEST), SLOWEST));
  advance();
};
slider.oninput = () => {
  stopPlaying();
  moveTo(slider.valueAsNumber);
};
byId("over").oninput = () => {
  stopPlaying();
  moveTo(-1);
};
watch(["question", "zoom"], stopPlaying);

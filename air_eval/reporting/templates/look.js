const SIDE = 320, WORD_MILLISECONDS = 550;

function start(root, data) {
  root.innerHTML = data.card;
  const find = (selector) => root.querySelector(selector);
  const [rows, columns] = data.shape, levels = bytes(data.levels), palette = bytes(data.palette);
  const canvas = find("canvas"), scene = find("#scene"), play = find("#play");
  // Item n shows map n: first the whole map, then each word's.
  const words = [...root.querySelectorAll(".passage span")], items = [find("#whole"), ...words];
  let kept = 0, shown = 0, timer = null;

  const mapOf = (map) => mapAt(levels, map * rows * columns, rows, columns);
  const paint = () => paintHeat(canvas, mapOf(shown), palette, ...(find("#cells").checked ? [columns, rows] : [SIDE, SIDE]));

  function show(map) {
    items[shown].classList.remove("shown");
    items[shown = map].classList.add("shown");
    find("#chosen").textContent = items[map].textContent;
    find("#chosen").className = map ? items[map].parentNode.classList[1] : "";
    const isFlat = !mapOf(map).levels.some(Boolean);
    const share = data.onImage[map] ? `${data.onImage[map]} of its attention is on the photo` : "";
    find("#remark").textContent = isFlat ? "no place stands out" : share;
    root.querySelectorAll("output").forEach((output, box) => { output.value = data.scores[map][box]; });
    paint();
  }

  function keep(map) {
    kept = map;
    items.forEach((item, own) => item.setAttribute("aria-pressed", own === map));
    // The words are one stop for the Tab key.
    words.forEach((word, own) => { word.tabIndex = own + 1 === Math.max(map, 1) ? 0 : -1; });
    show(map);
  }

  function stop() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }

  function advance() {
    if (kept === words.length || !canvas.isConnected) return stop();
    keep(kept + 1);
  }

  items.forEach((item, map) => {
    item.onpointerenter = () => timer || show(map);
    item.onclick = item.onfocus = () => { stop(); keep(map); };
    item.onkeydown = (event) => {
      const to = { ArrowRight: map + 1, ArrowLeft: map - 1, Home: 1, End: words.length, Escape: 0, " ": map }[event.key];
      if (to === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      event.stopPropagation();
      items[to]?.focus();
    };
  });
  // Not each word's own: the map would flicker in the spaces between them.
  for (const area of root.querySelectorAll(".passage, #whole")) area.onpointerleave = () => show(kept);

  play.disabled = !words.length;
  play.onclick = () => {
    if (timer) return stop();
    if (kept === words.length) kept = 0;
    play.textContent = "Stop";
    timer = setInterval(advance, WORD_MILLISECONDS);
    advance();
  };
  find("#cells").onchange = paint;

  scene.onpointermove = scene.onpointerdown = (event) => {
    const { left, top, width, height } = scene.getBoundingClientRect();
    const x = (event.clientX - left) / width, y = (event.clientY - top) / height;
    words.forEach((word, own) => word.style.setProperty("--here", ((levelAt(mapOf(own + 1), x, y) / 255) ** 2).toFixed(2)));
  };
  const unmark = () => words.forEach((word) => word.style.removeProperty("--here"));
  // A finger leaves as soon as it is lifted, so its marks stay until the text is touched.
  scene.onpointerleave = (event) => event.pointerType === "touch" || unmark();
  find(".text").onpointerdown = unmark;

  keep(0);
}

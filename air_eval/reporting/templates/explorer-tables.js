// The tables' and figures' downloads, and fitting them to the screen and to paper.
const PAPER_WIDTH = 690, LARGEST_PRINT = 0.75;
const downloads = new Map(data.downloads);

for (const link of document.querySelectorAll("[data-ending]")) {
  link.onclick = () => {
    const stem = link.closest("article").id, { ending } = link.dataset;
    const ticked = ["intervals", "counts"].filter((name) => ending !== "csv" && byId(`show-${name}`).checked);
    const text = downloads.get(stem)[[ending, ...ticked].join(" ")];
    save(`data:application/octet-stream,${encodeURIComponent(text)}`, `${stem}.${ending}`);
  };
}

for (const figure of document.querySelectorAll("figure.card")) {
  const picture = figure.querySelector("img"), toggle = figure.querySelector(".enlarge");
  figure.querySelector("[download$='.png']").href = picture.src;
  picture.onclick = toggle.onclick = () => toggle.setAttribute("aria-pressed", figure.classList.toggle("large"));
}

// A table that fits needs no scrolling of its own. Paper cannot scroll at all, so there it is made smaller.
function fitTables() {
  const tables = [...document.querySelectorAll(".scroll table")];
  document.documentElement.style.setProperty("--nav", `${document.querySelector("nav").offsetHeight}px`);
  const fits = tables.map((table) => table.offsetWidth <= table.parentElement.offsetWidth + 1);
  document.body.classList.add("measuring");
  const narrowest = tables.map((table) => table.offsetWidth);
  document.body.classList.remove("measuring");
  tables.forEach((table, number) => {
    table.parentElement.classList.toggle("fits", fits[number]);
    table.style.setProperty("--on-paper", Math.min(PAPER_WIDTH / narrowest[number], LARGEST_PRINT));
  });
}

// CSS cannot stick headings to the window from within a box that scrolls sideways.
addEventListener("scroll", () => {
  const top = document.querySelector("nav").offsetHeight, heads = [...document.querySelectorAll(".scroll:not(.fits) thead")];
  const boxes = heads.map((head) => head.parentElement.getBoundingClientRect());
  const shifts = boxes.map((box, number) => (box.bottom < 0 ? 0 : Math.min(top - box.top, box.height - heads[number].offsetHeight)));
  heads.forEach((head, number) => head.style.setProperty("--shift", `${Math.max(shifts[number], 0)}px`));
}, { passive: true });
watch(["intervals", "counts", "tests"], fitTables);
let fittedWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth === fittedWidth || matchMedia("print").matches) return;
  fittedWidth = innerWidth;
  fitTables();
});

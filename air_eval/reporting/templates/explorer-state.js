// All that the reader has chosen, which the address holds after its `#`. Every value is a text, and "" is the default.
const controls = [...document.querySelectorAll("[data-state]")];
const KEYS = ["section", "question", "zoom", "step", "over", "frame", ...controls.map((control) => control.dataset.state)];
const state = {};
const watchers = [];
let unwritten = null, lastKeys = "";

// Call `update` whenever one of the keys has changed.
const watch = (keys, update) => watchers.push([keys, update]);

function valueOf(control) {
  if (control.type === "checkbox") return control.checked === control.defaultChecked ? "" : control.checked ? "on" : "off";
  return control.selectedIndex === 0 ? "" : control.value;
}

function setControl(control, value) {
  if (control.type === "checkbox") control.checked = value ? value === "on" : control.defaultChecked;
  else if (control.options) control.selectedIndex = Math.max([...control.options].findIndex((own) => own.value === value), 0);
  else if (control.value !== value) control.value = value;
}

function adopt(values) {
  const before = { ...state };
  Object.assign(state, values);
  for (const control of controls) {
    setControl(control, state[control.dataset.state]);
    state[control.dataset.state] = valueOf(control);
  }
  for (const [keys, update] of watchers) if (keys.some((key) => state[key] !== before[key])) update();
}

function writeAddress(method) {
  clearTimeout(unwritten);
  unwritten = null;
  const address = new URL(location.href);
  address.hash = new URLSearchParams(KEYS.filter((key) => state[key]).map((key) => [key, state[key]]));
  history[method](null, "", address);
}

// A new view, from which Back returns to this one.
function go(changes) {
  if (unwritten) writeAddress("replaceState");
  lastKeys = Object.keys(changes).join();
  adopt(changes);
  writeAddress("pushState");
}

// A change within a view. Browsers limit how often the address may be written, and a slider would exceed that.
function amend(changes) {
  adopt(changes);
  unwritten ??= setTimeout(writeAddress, 120, "replaceState");
}

function readAddress() {
  clearTimeout(unwritten);
  unwritten = null;
  lastKeys = "";
  const given = new URLSearchParams(location.hash.slice(1));
  adopt(Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""])));
}

function startState() {
  for (const control of controls) {
    control.addEventListener("input", () => {
      const key = control.dataset.state, section = control.closest("section")?.id;
      const changes = { [key]: valueOf(control), ...(section && { section }) };
      const isTypingOn = control.type === "search" && lastKeys === Object.keys(changes).join();
      (control.type === "checkbox" || isTypingOn ? amend : go)(changes);
    });
  }
  for (const link of document.querySelectorAll("nav a")) {
    link.onclick = (event) => {
      event.preventDefault();
      go({ section: link.hash.slice(1) });
      byId(state.section).scrollIntoView();
      byId(state.section).focus({ preventScroll: true });
    };
  }
  addEventListener("popstate", readAddress);
  readAddress();
  byId(state.question || state.search ? "questions" : state.section)?.scrollIntoView();
  document.body.classList.add("ready");
}

// Users' text only ever becomes text nodes.
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const note = (text, className = "") => element("span", `note ${className}`, text);

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick });
}

const save = (address, name) => Object.assign(element("a"), { href: address, download: name }).click();

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const range = (length) => Array.from({ length }, (_, index) => index);

// Builds the page from text nodes only, so that nothing a user wrote can become markup.

export const byId = (id) => document.getElementById(id);

/** Make an element from "tag.class.class" and its children. Children that are null or false are left out. */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  node.append(...present(children));
  return node;
}

export function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** Replace a node's children, unless nothing changed: that would drop a selection, and repeat an announcement. */
export function fill(node, ...children) {
  const fresh = present(children);
  const old = node.childNodes;
  if (fresh.length !== old.length || fresh.some((child, n) => !child.isEqualNode(old[n]))) node.replaceChildren(...fresh);
}

export const empty = (text) => el("p.empty", text);

export function table(head, rows) {
  const line = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el("table", head && el("thead", line("th", head)), el("tbody", rows.map((row) => line("td", row))));
}

const present = (children) => children.flat().filter((child) => child != null && child !== false);

// DOM and formatting helpers. User-supplied text enters the page only as text nodes.

const COPY_FEEDBACK_MILLISECONDS = 1500;

export const $ = (selector) => document.querySelector(selector);
export const formatInteger = (number) => number.toLocaleString("en");
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatFileNames = (files) => files.map((file) => file.name).join(", ");
export const quoteCsvField = (text) =>
  /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;

export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export const createButton = (text, onclick, properties) =>
  createElement("button", { type: "button", onclick, ...properties }, text);

export const createListItems = (texts) => texts.map((text) => createElement("li", {}, text));

export const createNestedListItem = (text, nestedTexts) =>
  createElement("li", {}, text, createElement("ul", {}, ...createListItems(nestedTexts)));

// `rows` is an array of cell arrays. A row with one cell becomes a section heading.
export function fillTable(table, headings, rows) {
  const createRow = (tagName, cells, properties) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tagName, properties, cell)));
  const body = createElement("tbody");
  for (const cells of rows) {
    const isHeading = cells.length === 1;
    body.append(
      createRow(isHeading ? "th" : "td", cells, isHeading && { colSpan: headings.length }),
    );
  }
  table.replaceChildren(createElement("thead", {}, createRow("th", headings)), body);
}

export function saveBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href));
}

export async function copyText(codeBlock, copyButton) {
  getSelection().selectAllChildren(codeBlock);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(codeBlock.textContent);
  } catch {
    isCopied = document.execCommand("copy"); // the clipboard API requires localhost or HTTPS
  }
  copyButton.textContent = isCopied ? "Copied" : "Selected: press Ctrl+C";
  setTimeout(() => (copyButton.textContent = "Copy"), COPY_FEEDBACK_MILLISECONDS);
}

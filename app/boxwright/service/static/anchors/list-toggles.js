// A dataset's splits and classes, as toggle buttons that edit the list in their field.

import { $, createButton, quoteCsvField } from "../dom.js";

const MAX_EXPANDED_COUNT = 12;
const ALL_SPLITS = "all";
// These accumulate over a job's results, because a filtered result lists only the selected classes.
const namesByOption = { split: new Set(), classes: new Set() };

// Splits a CSV row into its fields, which keep their quotes.
const parseItems = (control) =>
  (control.value.match(/"(?:[^"]|"")*"|[^,\s][^,]*/g) ?? []).map((item) => item.trim());
const getContainer = (optionName) => $(`.toggles[data-for=${optionName}]`);

function toggleItem(panel, optionName, item) {
  let items = parseItems(panel.form.getControl(optionName));
  items = items.includes(item) ? items.filter((other) => other !== item) : [...items, item];
  if (optionName === "split") {
    items = items.filter((other) => (other === ALL_SPLITS) === (item === ALL_SPLITS));
  }
  panel.applyOptions({ [optionName]: items.join(",") });
}

function addToggles(panel, optionName, names) {
  const container = getContainer(optionName);
  const knownNames = namesByOption[optionName];
  for (const name of names.filter((name) => !knownNames.has(name))) {
    knownNames.add(name);
    const value = quoteCsvField(name);
    container.lastChild.append(
      createButton(name, () => toggleItem(panel, optionName, value), { value }),
    );
  }
  if (container.hidden) container.open = knownNames.size <= MAX_EXPANDED_COUNT;
  container.hidden = knownNames.size < 2;
}

export function showToggles({ dataset, classes }, panel) {
  addToggles(panel, "split", [...dataset.splits, ALL_SPLITS]);
  addToggles(panel, "classes", classes.map(({ name }) => name).sort());
  updateToggles(panel.form);
}

export function updateToggles(form) {
  for (const optionName in namesByOption) {
    const items = parseItems(form.getControl(optionName));
    for (const button of getContainer(optionName).lastChild.children) {
      button.ariaPressed = items.includes(button.value);
    }
  }
}

export function clearToggles() {
  for (const optionName in namesByOption) {
    namesByOption[optionName].clear();
    getContainer(optionName).hidden = true;
    getContainer(optionName).lastChild.replaceChildren();
  }
}

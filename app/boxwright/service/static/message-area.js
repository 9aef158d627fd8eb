// A job's progress and errors. An error's fields and suggestions come from its data, not its text.

import { createButton, createElement } from "./dom.js";

export class MessageArea {
  #root;
  #form;
  #applyOptions;

  constructor(root, form, applyOptions) {
    this.#root = root;
    this.#form = form;
    this.#applyOptions = applyOptions;
  }

  clearMessage() {
    this.#root.replaceChildren();
    this.#form.markFields([]);
  }

  #showMessage(className, ...children) {
    this.clearMessage();
    this.#root.append(createElement("div", { className }, ...children));
  }

  showStatus(text) {
    this.#showMessage("status", text);
  }

  showProgress(uploadedFraction = 1) {
    const isUploading = uploadedFraction < 1;
    const bar = createElement("progress", isUploading && { value: uploadedFraction });
    const text = isUploading ? `Uploading: ${Math.round(100 * uploadedFraction)}%` : "Working";
    this.#showMessage("status", bar, text);
  }

  // `undoValues`, if given, are the option values that restore the last result.
  showError({ message, optionNames = [], suggestions = [], isMissingInput }, undoValues) {
    const form = this.#form;
    const fieldNames = optionNames.filter((name) => form.getControl(name));
    const setValues = form.getValues();
    const isPrompt =
      isMissingInput || (fieldNames.length && fieldNames.some((name) => !(name in setValues)));
    const links = fieldNames.map((name) =>
      createButton(`Edit ${form.getTitle(name)}`, () => form.focusField(name), {
        className: "link",
      }),
    );
    if (undoValues) {
      const undoChange = () => this.#applyOptions(undoValues);
      links.push(createButton("Undo the change", undoChange, { className: "link" }));
    }
    this.#showMessage(
      isPrompt ? "prompt" : "error",
      createElement("p", {}, message),
      this.createSuggestionButtons(suggestions),
      createElement("p", { className: "row" }, ...links),
    );
    form.markFields(fieldNames);
  }

  // Each suggestion maps option names to values. Its button sets them and reruns the job.
  createSuggestionButtons(suggestions) {
    const form = this.#form;
    const buttons = suggestions
      .filter((values) => form.canSetValues(values) && form.describeValues(values))
      .map((values) => createButton(form.describeValues(values), () => this.#applyOptions(values)));
    return createElement("p", { className: "row suggestions" }, ...buttons);
  }
}

// A file input with a list of the selected files, each with a remove button.

import { createButton, createElement } from "./dom.js";

export class FilePicker {
  files = [];
  input = createElement("input", { type: "file", multiple: true });
  #list = createElement("ul", { className: "file-list" });
  #onRemove;

  // `onAdd` receives the new files, and `onRemove` the remaining ones.
  constructor(root, { onAdd, onRemove }) {
    this.#onRemove = onRemove;
    this.input.onchange = () => {
      const files = [...this.input.files];
      this.input.value = ""; // otherwise choosing the same file again fires no event
      if (files.length) onAdd(files);
    };
    root.querySelector("label").append(this.input);
    root.append(this.#list);
  }

  setFiles(files) {
    this.files = files;
    const items = files.map((file) => {
      const removeFile = () => {
        this.input.focus();
        this.#onRemove(files.filter((other) => other !== file));
      };
      const button = createButton("×", removeFile, { ariaLabel: `Remove ${file.name}` });
      return createElement("li", {}, file.name, button);
    });
    this.#list.replaceChildren(...items);
  }
}

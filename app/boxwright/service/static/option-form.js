// A job's option fields. Their types, choices, defaults and help come from the OpenAPI document.

import { createElement, quoteCsvField } from "./dom.js";
import { FilePicker } from "./file-picker.js";

const CONFIG_OPTION = "config";
const MAX_DESCRIBED_VALUE_LENGTH = 100;

const formatTitle = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

// Converts a JSON value of a suggestion or a result to the text that the query string accepts.
export function formatOptionValue(value) {
  if (value === null || value === undefined) return "";
  if (value instanceof File) return value.name;
  if (!Array.isArray(value)) return typeof value === "object" ? JSON.stringify(value) : `${value}`;
  if (value.some(Array.isArray)) return value.join(", ");
  return value.map((item) => quoteCsvField(`${item}`)).join(",");
}

function createControl(schema, { exclude = "" }) {
  if (schema.type === "boolean" && "default" in schema) {
    return createElement("input", { type: "checkbox" });
  }
  const choices = schema.type === "boolean" ? ["true", "false"] : schema.enum;
  if (!choices) {
    const inputMode = schema.type === "integer" ? "numeric" : "text";
    return createElement("input", { inputMode, autocapitalize: "off", spellcheck: false });
  }
  const offeredChoices = choices.filter((choice) => !exclude.split(" ").includes(choice));
  const options = ["", ...offeredChoices].map((choice) => new Option(choice, choice));
  return createElement("select", {}, ...options);
}

export class OptionForm {
  #fields = new Map(); // option name -> { control, title, hint, defaultValue, initialValue }
  #form;
  #configPicker;

  // `onEdit(isFinal)`: a selection is final, and a keystroke is not.
  constructor(form, parameters, { onEdit, onAddConfig }) {
    this.#form = form;
    for (const parameter of parameters) this.#addField(parameter, onEdit);
    this.#configPicker = new FilePicker(form.querySelector(".config"), {
      onAdd: onAddConfig,
      onRemove: () => {
        this.setValues({ [CONFIG_OPTION]: null });
        onEdit(true);
      },
    });
    this.#fields.set(CONFIG_OPTION, { control: this.#configPicker.input, title: "Config" });
    this.resetValues();
    this.showResolvedValues();
  }

  #addField({ name, schema, description }, onEdit) {
    let label = this.#form.querySelector(`[data-option=${name}]`);
    if (!label) {
      label = createElement("label");
      this.#form.querySelector(".more .fields").append(label);
    }
    const title = label.textContent || formatTitle(name);
    const control = Object.assign(createControl(schema, label.dataset), {
      name,
      title: description,
    });
    control.oninput = () => {
      this.#updateSummary();
      onEdit(control.type !== "text");
    };
    // Messages use the option's name, so it is shown wherever the title differs from it.
    const isTitleName = title.toLowerCase() === name.replaceAll("_", " ");
    const nameTags = isTitleName ? [] : [" ", createElement("code", {}, name)];
    label.replaceChildren(createElement("span", {}, title, ...nameTags), control);
    if (label.closest(".more")) label.append(createElement("small", {}, description));
    const { hint, initial: initialValue } = label.dataset;
    this.#fields.set(name, { control, title, hint, initialValue, defaultValue: schema.default });
  }

  #updateSummary() {
    const isCollapsible = (name) => this.getControl(name).closest(".more");
    const names = Object.keys(this.getValues()).filter(isCollapsible).join(", ");
    this.#form.querySelector(".more summary span").textContent = names && `(set: ${names})`;
  }

  getControl(name) {
    return this.#fields.get(name)?.control;
  }

  getTitle(name) {
    return this.#fields.get(name).title;
  }

  // Returns the options that are set, as strings or a File. The server supplies the defaults.
  getValues() {
    const values = {};
    for (const [name, { control, defaultValue }] of this.#fields) {
      let value = control.value.trim();
      if (name === CONFIG_OPTION) [value] = this.#configPicker.files;
      if (control.type === "checkbox")
        value = control.checked !== defaultValue && `${control.checked}`;
      if (value) values[name] = value;
    }
    return values;
  }

  // Returns the entries of `values` that differ from those of a reset form.
  omitInitialValues(values) {
    const isChanged = ([name, value]) => value !== this.#fields.get(name).initialValue;
    return Object.fromEntries(Object.entries(values).filter(isChanged));
  }

  // `values` maps option names to JSON values or a File. null unsets an option.
  setValues(values) {
    if (CONFIG_OPTION in values) this.#setConfig(values[CONFIG_OPTION]);
    for (const [name, value] of Object.entries(values)) {
      const field = this.#fields.get(name);
      if (!field || name === CONFIG_OPTION) continue;
      const text = formatOptionValue(value);
      if (field.control.type !== "checkbox") field.control.value = text;
      else field.control.checked = text ? text === "true" : field.defaultValue;
    }
    this.#updateSummary();
  }

  // A config replaces the selected preset. `strides` describes one config, and is cleared with it.
  #setConfig(file) {
    if (this.#configPicker.files.some((oldFile) => oldFile !== file))
      this.setValues({ strides: null });
    const { control, initialValue = "" } = this.#fields.get("model");
    if (file) control.value = "";
    else control.value ||= initialValue;
    this.#configPicker.setFiles(file ? [file] : []);
  }

  resetValues(names = [...this.#fields.keys()]) {
    const entries = names.map((name) => [name, this.#fields.get(name).initialValue]);
    this.setValues(Object.fromEntries(entries));
  }

  // Shows, as each empty field's placeholder, the value that a result reports for that option.
  showResolvedValues(resolvedOptions = {}) {
    const values = this.getValues();
    for (const [name, { control, hint, defaultValue }] of this.#fields) {
      const resolvedText = name in values ? "" : formatOptionValue(resolvedOptions[name]);
      const text = resolvedText || hint || formatOptionValue(defaultValue);
      if (control.options)
        control.options[0].text = resolvedText ? `(${text})` : hint || "(default)";
      else control.placeholder = text;
    }
  }

  canSetValues(values) {
    return Object.keys(values).every((name) => this.getControl(name)?.disabled === false);
  }

  describeValues(values) {
    const describeEntry = ([name, value]) => {
      const text = formatOptionValue(value);
      if (!text) return `Clear ${this.getTitle(name)}`;
      const suffix = text.length > MAX_DESCRIBED_VALUE_LENGTH ? "…" : "";
      return `${this.getTitle(name)}: ${text.slice(0, MAX_DESCRIBED_VALUE_LENGTH)}${suffix}`;
    };
    const currentValues = this.getValues();
    const hasEffect = ([name, value]) => value !== null || name in currentValues;
    return Object.entries(values).filter(hasEffect).map(describeEntry).join("; ");
  }

  focusField(name) {
    this.getControl(name).closest(".more")?.setAttribute("open", "");
    this.getControl(name).focus();
  }

  markFields(names) {
    for (const [name, { control }] of this.#fields) {
      control.ariaInvalid = names.includes(name) ? "true" : null;
    }
  }
}

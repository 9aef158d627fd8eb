// The controller of one tab: its files, its options, and the result that they produced.

import { fetchResource, formatCurlCommand, JobError, postRequest } from "./api.js";
import {
  createButton,
  createNestedListItem,
  formatFileNames,
  formatInteger,
  quoteCsvField,
} from "./dom.js";
import { FilePicker } from "./file-picker.js";
import { isImage } from "./file-routing.js";
import { loadRecord, saveRecord } from "./job-store.js";
import { MessageArea } from "./message-area.js";
import { OptionForm } from "./option-form.js";

const MAX_STORED_BYTES = 256 << 20; // IndexedDB copies each file
const MIN_VISIBLE_PIXELS = 160; // of the output, below which the page scrolls to it

const isSourceFile = (file) => !isImage(file);

// Returns the values that turn `options` into `targetOptions`, or null if they are equal.
function diffOptions(options, targetOptions) {
  const entries = Object.keys({ ...options, ...targetOptions })
    .filter((name) => options[name] !== targetOptions[name])
    .map((name) => [name, targetOptions[name] ?? null]);
  return entries.length ? Object.fromEntries(entries) : null;
}

async function fetchSampleFile(name, signal) {
  const blob = await (await fetchResource(`static/samples/${name}`, { signal })).blob();
  return new File([blob], name, { type: blob.type });
}

async function readLabels(file) {
  const lines = (await file.text()).split(/[\r\n]+/).map((line) => line.trim());
  return lines.filter(Boolean).map(quoteCsvField).join(",");
}

export class JobPanel {
  #job;
  #picker;
  #abortController = new AbortController();
  #submittedOptions = {}; // last sent with the current source; a new source resets these
  #resultOptions = null; // those of the last result, or null if the current files have none
  #previousJob = null; // { files, options, mergedFiles }, offered for reuse

  // `job` defines:
  //   route                       the API route, which is also the id of the tab's section
  //   ignoredOptions              the options that get no field
  //   sample                      { fileNames, options }
  //   maxFileCount, dropAdvice    the message is for a directory, or for too many files
  //   mergeFiles(files, addedFiles, hasResult)   one job's files, or null if they cannot be one job
  //   runJob(inputs, send)        returns { request, result } and whatever showOutcome needs
  //   showOutcome(outcome, panel)
  //   clearState(), updateForm(panel)            optional: on a new job, and on any change of inputs
  //   handleRemoval(panel, remainingFiles)       optional: before a file is removed
  // `onAddFiles(files, isConfigTarget)` receives the files of either file input.
  constructor(job, parameters, onAddFiles) {
    this.#job = job;
    this.root = document.getElementById(job.route);
    const formElement = this.findElement("form");
    this.form = new OptionForm(
      formElement,
      parameters.filter(({ name }) => !job.ignoredOptions.includes(name)),
      {
        onEdit: (isFinal) => this.#handleEdit(isFinal),
        onAddConfig: (files) => onAddFiles(files, true),
      },
    );
    this.messages = new MessageArea(this.findElement(".message"), this.form, (values) =>
      this.applyOptions(values),
    );
    this.#picker = new FilePicker(this.findElement(".data"), {
      onAdd: (files) => onAddFiles(files, false),
      onRemove: (files) => {
        job.handleRemoval?.(this, files);
        this.#setFiles(files);
        this.submitJob();
      },
    });
    formElement.onsubmit = (event) => {
      event.preventDefault();
      this.submitJob({ reveal: true });
    };
    this.findElement(".sample").onclick = () => this.#loadSample();
    this.findElement(".reset").onclick = () => this.#resetJob();
  }

  findElement(selector) {
    return this.root.querySelector(selector);
  }

  get files() {
    return this.#picker.files;
  }

  // Takes the result of `routeFiles`.
  async addFiles({ dataFiles, configFiles, labelFiles }) {
    if (dataFiles.length > this.#job.maxFileCount) return this.rejectDrop();
    const extraFiles = [configFiles, labelFiles].find((files) => files.length > 1);
    if (extraFiles) return this.rejectDrop(`Choose only one of ${formatFileNames(extraFiles)}.`);
    const labels = labelFiles.length && (await readLabels(labelFiles[0]));
    if (dataFiles.length) this.#addDataFiles(dataFiles);
    if (configFiles.length) this.form.setValues({ config: configFiles[0] });
    if (labels) this.form.setValues({ labels });
    this.submitJob({ reveal: true });
  }

  // The loaded files stay. Their result is hidden, so that it is not mistaken for the drop's.
  rejectDrop(message = this.#job.dropAdvice) {
    this.#abortController.abort();
    this.#setResultState("hidden");
    this.messages.showError(new JobError(message));
    this.#manageFocus(true);
  }

  // Files join a job only until it has a result. After that they start a new job.
  #addDataFiles(addedFiles) {
    const hasResult = this.#resultOptions !== null;
    const mergedFiles = this.#job.mergeFiles(this.files, addedFiles, hasResult);
    const addedOnlyFiles = this.#job.mergeFiles([], addedFiles, false);
    if (!this.files.some(isSourceFile)) this.#startJob(mergedFiles);
    else if (mergedFiles && !hasResult) this.#setFiles(mergedFiles);
    else this.#startJob(addedOnlyFiles, mergedFiles);
  }

  // Resets the options that the previous source used. Those entered since then are for `files`.
  #startJob(files, mergedFiles = null) {
    const usedEntries = Object.entries(this.form.getValues()).filter(
      ([name, value]) => value === this.#submittedOptions[name],
    );
    const options = Object.fromEntries(usedEntries);
    this.form.resetValues(Object.keys(options));
    if (usedEntries.length || this.files.some(isSourceFile)) {
      this.#previousJob = { files: this.files, options };
    }
    this.#submittedOptions = {};
    this.#job.clearState?.();
    this.#setFiles(files, mergedFiles);
  }

  #setFiles(files, mergedFiles = null) {
    if (this.#previousJob) this.#previousJob.mergedFiles = mergedFiles;
    this.#picker.setFiles(files);
    this.#resultOptions = null;
    this.#setResultState("hidden");
    this.form.showResolvedValues();
    const byteCount = files.reduce((total, file) => total + file.size, 0);
    saveRecord(
      `${this.#job.route}/files`,
      byteCount > MAX_STORED_BYTES ? formatFileNames(files) : files,
    );
  }

  #resetJob() {
    this.#abortController.abort();
    this.form.resetValues();
    this.#startJob([]);
    this.#previousJob = null;
    this.messages.clearMessage();
    this.#syncInputs();
  }

  #loadSample() {
    const { fileNames, options } = this.#job.sample;
    this.runTask(async (signal) => {
      const files = await Promise.all(fileNames.map((name) => fetchSampleFile(name, signal)));
      return () => {
        this.#startJob(files);
        if (options) {
          this.form.resetValues();
          this.form.setValues(options);
        }
        this.submitJob({ reveal: true });
      };
    });
  }

  // Loads the files and options that this history entry had before Back or Reload.
  async restoreJob() {
    const [files = [], options] = await Promise.all(
      ["files", "options"].map((part) => loadRecord(`${this.#job.route}/${part}`)),
    );
    if (options) this.form.setValues({ model: null, ...options });
    if (typeof files === "string") {
      const message = `Choose ${files} again: it was too large to keep. The options are restored.`;
      this.messages.showError(new JobError(message, { isMissingInput: true }));
    } else if (files.length) {
      this.#picker.setFiles(files);
      this.submitJob();
    }
  }

  // Sets option values, as a suggestion or a control in the result does, and reruns the job.
  applyOptions(values) {
    this.form.setValues(values);
    this.submitJob();
  }

  #handleEdit(isFinal) {
    if (isFinal && this.files.length) return this.submitJob();
    this.#syncInputs();
    // An error stays readable while the user corrects it.
    if (this.findElement(".result").hidden && !this.root.ariaBusy) return;
    this.#abortController.abort();
    const isCurrent = this.#isResultCurrent();
    if (this.#resultOptions) this.#setResultState(isCurrent ? "current" : "stale");
    if (isCurrent) this.messages.clearMessage();
    else this.messages.showStatus("Press Enter to use the new options.");
  }

  #isResultCurrent() {
    return this.#resultOptions !== null && !diffOptions(this.form.getValues(), this.#resultOptions);
  }

  // A stale result is dimmed, and nothing can be copied or downloaded from it.
  #setResultState(state) {
    const result = this.findElement(".result");
    result.dataset.state = state;
    result.hidden = state === "hidden";
    for (const element of result.querySelectorAll(".export")) element.inert = state !== "current";
  }

  #syncInputs() {
    this.#job.updateForm?.(this);
    this.#showPreviousJob();
    saveRecord(`${this.#job.route}/options`, this.form.getValues());
  }

  #showPreviousJob() {
    const { files = [], options = {}, mergedFiles } = this.#previousJob ?? {};
    const reuseInputs = (values, newFiles) => () => {
      if (newFiles) this.#setFiles(newFiles);
      this.applyOptions(values);
    };
    // An option that the user has set for this job is not offered again.
    const currentOptions = this.form.omitInitialValues(this.form.getValues());
    const entries = Object.entries(this.form.omitInitialValues(options)).filter(
      ([name, value]) => !(name in currentOptions) && this.form.canSetValues({ [name]: value }),
    );
    const buttons = entries.map(([name, value]) =>
      createButton(this.form.describeValues({ [name]: value }), reuseInputs({ [name]: value })),
    );
    if (buttons.length > 1)
      buttons.push(createButton("All of these", reuseInputs(Object.fromEntries(entries))));
    const images = files.filter(isImage);
    if (images.length && this.files.length && !this.files.some(isImage)) {
      buttons.push(
        createButton(formatFileNames(images), reuseInputs({}, [...this.files, ...images])),
      );
    }
    const mergeButton = this.findElement(".merge");
    mergeButton.hidden = !mergedFiles;
    mergeButton.textContent = `Add to ${formatFileNames(files.filter(isSourceFile))} instead`;
    mergeButton.onclick = reuseInputs(options, mergedFiles);
    this.findElement(".reuse").hidden = !buttons.length;
    this.findElement(".reuse span").replaceChildren(...buttons);
    this.findElement(".previous-job").hidden = !buttons.length && !mergedFiles;
  }

  // `reveal` scrolls to the output if it is off the screen.
  submitJob({ reveal = false } = {}) {
    this.#syncInputs();
    const inputs = { files: this.files, options: this.form.getValues() };
    if (this.files.some(isSourceFile)) this.#submittedOptions = inputs.options;
    if (!this.findElement(".result").hidden) this.#setResultState("stale");
    this.runTask(async (_signal, send) => {
      if (!inputs.files.length) {
        throw new JobError("Choose a file, or try the sample.", { isMissingInput: true });
      }
      const outcome = await this.#job.runJob(inputs, send);
      return () => {
        this.#resultOptions = inputs.options;
        this.#setResultState("current");
        this.#showOutcome(outcome);
      };
    }, reveal);
  }

  // Runs one task at a time. `task` must not modify the page: it returns a function that does,
  // which is called only if no later task has started. A superseded response is never shown.
  async runTask(task, reveal = false) {
    this.#abortController.abort();
    const { signal } = (this.#abortController = new AbortController());
    const send = (request, extraOptions) => {
      const options = { ...request.options, ...extraOptions };
      const onProgress = (fraction) => this.messages.showProgress(fraction);
      return postRequest({ ...request, options }, signal, onProgress);
    };
    this.root.ariaBusy = "true";
    signal.addEventListener("abort", () => (this.root.ariaBusy = null));
    this.messages.showProgress();
    try {
      const updatePage = await task(signal, send);
      if (signal.aborted) return;
      this.root.ariaBusy = null;
      this.messages.clearMessage();
      updatePage();
    } catch (error) {
      if (signal.aborted) return;
      this.root.ariaBusy = null;
      const undoValues =
        this.#resultOptions && diffOptions(this.form.getValues(), this.#resultOptions);
      if (this.findElement(".result").dataset.state !== "current") this.#setResultState("hidden");
      this.messages.showError(error, undoValues);
      reveal = true;
    }
    if (!signal.aborted) this.#manageFocus(reveal);
  }

  // Keeps the keyboard focus on the screen: it moves with the scroll position, and a control
  // that was removed or hidden passes it to the output.
  #manageFocus(reveal) {
    const focused = document.activeElement;
    if (this.root.hidden || focused.closest("#api-key")) return;
    const output = this.findElement(".output");
    const { top } = output.getBoundingClientRect();
    const isOutputOffScreen = top < 0 || top > innerHeight - MIN_VISIBLE_PIXELS;
    const isFocusLost = focused === document.body || !focused.checkVisibility();
    if (isFocusLost || (reveal && isOutputOffScreen)) {
      output.focus({ preventScroll: true });
      if (isOutputOffScreen) output.scrollIntoView();
    } else if (focused !== output) focused.scrollIntoView({ block: "nearest" });
  }

  #showOutcome(outcome) {
    const { warnings, options } = outcome.result;
    const items = warnings.map(({ message, count, examples }) =>
      createNestedListItem(
        count > 1 ? `${message} Count: ${formatInteger(count)}` : message,
        examples,
      ),
    );
    this.findElement(".warnings").hidden = !items.length;
    this.findElement(".warnings ul").replaceChildren(...items);
    this.findElement(".curl pre").textContent = formatCurlCommand(outcome.request);
    this.form.showResolvedValues(options);
    this.#job.showOutcome(outcome, this);
  }
}

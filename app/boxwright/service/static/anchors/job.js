// The anchors job: its request, the verdict and the plot.

import { $, createElement, createListItems, formatCount, formatInteger, saveBlob } from "../dom.js";
import { formatAnchors, listAnchorSets, showComparison } from "./comparison.js";
import { showInputSizes } from "./input-sizes.js";
import { clearToggles, showToggles, updateToggles } from "./list-toggles.js";
import { selectFormat, showOutput } from "./output.js";

let plotUrl;

function showVerdict({ verdict, warnings, options, dataset }, recommendedSet) {
  const action = verdict.recommendation === "keep" ? "Keep" : "Switch to";
  $("#verdict").dataset.recommendation = verdict.recommendation;
  $("#verdict h2").textContent = `${action} the ${recommendedSet.name} anchors`;
  $("#verdict .badge").hidden = !verdict.close_call;
  Object.assign($("#warning-count"), {
    textContent: formatCount(warnings.length, "warning"),
    hidden: !warnings.length,
    onclick: () => $("#anchors .warnings").focus(),
  });
  $("#recommended").textContent = formatAnchors(verdict);
  $("#verdict ul").replaceChildren(...createListItems(verdict.reasons));
  const splitText = options.split?.length ? ` of split ${options.split.join(", ")}` : "";
  $("#dataset").textContent =
    `For ${options.config ?? options.model} at ${options.input_size}, ` +
    `with resize ${options.resize}. Boxes fitted: ${formatInteger(dataset.boxes)}, ` +
    `in ${formatCount(dataset.images, "image")}${splitText}, read as ${dataset.format}.`;
}

// The SVG is a row of square subplots under a title. Each subplot gets its own element, so that
// they wrap on a narrow screen.
function showPlot({ attachments, sweep }) {
  const blob = new Blob([attachments.svg], { type: "image/svg+xml" });
  URL.revokeObjectURL(plotUrl);
  plotUrl = URL.createObjectURL(blob);
  const subplotCount = sweep.length ? 3 : 2;
  const subplots = Array.from({ length: subplotCount }, (_, index) => {
    const subplot = createElement("div");
    subplot.style.backgroundImage = `url(${plotUrl})`;
    subplot.style.backgroundSize = `${100 * subplotCount}%`;
    subplot.style.backgroundPosition = `${(100 * index) / (subplotCount - 1)}% bottom`;
    return subplot;
  });
  $("#plot").replaceChildren(...subplots);
  $("#download-plot").onclick = () => saveBlob(blob, "anchors.svg");
}

export default {
  route: "anchors",
  ignoredOptions: ["attach"],
  sample: { fileNames: ["annotations.zip"] },
  maxFileCount: 1,
  dropAdvice: "Put the directory, or the files, in one zip or tar, and drop that.",
  mergeFiles: (files, addedFiles) => (files.length ? null : addedFiles),
  clearState: clearToggles,
  updateForm: (panel) => updateToggles(panel.form),

  async runJob({ files, options }, send) {
    const route = this.route;
    const response = await send({ route, files, options }, { attach: "json,configs,svg" });
    const result = JSON.parse(await response.text());
    // `request` returns the output on the screen. The download and the curl command use it.
    const format = selectFormat(result);
    const outputOptions = format.text && {
      anchor_set: result.options.anchor_set,
      format: format.name,
    };
    return { result, format, request: { route, files, options: { ...options, ...outputOptions } } };
  },

  showOutcome(outcome, panel) {
    const { result } = outcome;
    const anchorSets = listAnchorSets(result);
    showToggles(result, panel);
    showVerdict(
      result,
      anchorSets.find((set) => set.isRecommended),
    );
    showInputSizes(result, panel);
    showOutput(outcome, anchorSets, panel);
    showPlot(result);
    showComparison(result, anchorSets);
  },
};

// The selected anchor set in the selected format. Both selections are options of the request.

import { $, createElement, saveBlob } from "../dom.js";

// Returns an entry of `result.formats`, with either its `text` or the `reason` that it is unsuitable.
export function selectFormat({ formats, options, attachments, unsuitable_formats: reasons }) {
  const format = formats.find(({ name }) => name === options.format) ?? formats[0];
  const reason = reasons[format.name];
  return { ...format, reason, text: reason ? undefined : attachments[format.name] };
}

// The radio buttons are static, so that a rerun does not remove the focused one.
function showSetSelector(anchorSets, panel) {
  for (const radio of document.querySelectorAll("#anchor-sets input")) {
    const anchorSet = anchorSets.find(({ name }) => name === radio.value);
    radio.parentElement.hidden = !anchorSet;
    radio.parentElement.querySelector("small").hidden = !anchorSet?.isRecommended;
    radio.checked = Boolean(anchorSet?.isSelected);
    radio.onchange = () =>
      panel.applyOptions({ anchor_set: anchorSet.isRecommended ? "recommended" : anchorSet.name });
  }
}

function showFormatSelector(
  { formats, options, unsuitable_formats: reasons },
  selectedName,
  panel,
) {
  const createOptions = (isSuitable) =>
    formats
      .filter(({ name }) => !reasons[name] === isSuitable)
      .map(({ name }) => new Option(name === "config" ? options.config : name, name));
  const unsuitableOptions = createOptions(false);
  const group = createElement("optgroup", { label: "Need other options" }, ...unsuitableOptions);
  $("#framework").replaceChildren(...createOptions(true), unsuitableOptions.length ? group : "");
  $("#framework").value = selectedName;
  $("#framework").onchange = ({ target }) => panel.applyOptions({ format: target.value });
}

export function showOutput({ result, request, format }, anchorSets, panel) {
  showSetSelector(anchorSets, panel);
  showFormatSelector(result, format.name, panel);
  $("#unsuitable").hidden = !format.reason;
  $("#unsuitable").replaceChildren(
    createElement("p", {}, format.reason ?? ""),
    panel.messages.createSuggestionButtons(format.suggestions),
  );
  $("#config").textContent = format.text ?? "";
  $("#config").parentElement.hidden = !format.text;

  const isOwnConfig = format.name === "config";
  const fileName = isOwnConfig ? request.options.config.name : format.file_name;
  $("#download-output").textContent = `Download ${fileName}`;
  $("#download-output").onclick = () => {
    if (!isOwnConfig) return saveBlob(new Blob([format.text]), fileName);
    // An attachment is decoded text. Only a second request preserves the file's encoding and BOM.
    panel.runTask(async (_signal, send) => {
      const blob = await send(request);
      return () => saveBlob(blob, fileName);
    });
  };

  const txtFormat = result.formats.find(({ name }) => name === "txt" && name !== format.name);
  Object.assign($("#download-txt"), {
    hidden: !txtFormat,
    textContent: `Download ${txtFormat?.file_name}`,
    onclick: () => saveBlob(new Blob([result.attachments.txt]), txtFormat.file_name),
  });
}

// Startup, tab navigation, and the window-level file drop.

import anchorsJob from "./anchors/job.js";
import { checkApiKey, fetchResource } from "./api.js";
import decodeJob from "./decode/job.js";
import { $, copyText } from "./dom.js";
import { routeFiles } from "./file-routing.js";
import { JobPanel } from "./job-panel.js";
import { historyState } from "./job-store.js";

const specResponse = await fetchResource("openapi.json").catch((error) => {
  $("#loading").textContent = error.message;
  throw error;
});
const { paths } = await specResponse.json();
const panels = new Map(
  [anchorsJob, decodeJob].map((job) => [
    job.route,
    new JobPanel(job, paths[`/${job.route}`].post.parameters, dispatchFiles),
  ]),
);
const routes = [...panels.keys()];
const getTab = (route) => $(`[aria-controls=${route}]`);
const getActiveRoute = () => routes.find((route) => location.hash === `#/${route}`) ?? routes[0];

function showActiveTab() {
  history.replaceState(historyState, ""); // an entry made by editing the URL has no state
  for (const [route, panel] of panels) {
    const isActive = route === getActiveRoute();
    Object.assign(getTab(route), { ariaSelected: isActive, tabIndex: isActive ? 0 : -1 });
    panel.root.hidden = !isActive;
  }
}

function openTab(route) {
  if (route === getActiveRoute()) return;
  history.pushState(historyState, "", `#/${route}`);
  showActiveTab();
  getTab(route).focus();
}

function dispatchFiles(files, isConfigTarget) {
  const routedFiles = routeFiles(files, getActiveRoute(), isConfigTarget);
  openTab(routedFiles.route);
  panels.get(routedFiles.route).addFiles(routedFiles);
}

addEventListener("popstate", showActiveTab);
routes.forEach((route, index) => {
  getTab(route).onclick = () => openTab(route);
  getTab(route).onkeydown = ({ key, altKey }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step && !altKey) openTab(routes.at((index + step) % routes.length));
  };
});

for (const button of document.querySelectorAll(".copy")) {
  button.onclick = () => copyText(button.closest(".export").querySelector("pre"), button);
}

const hasFiles = ({ dataTransfer }) => dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
addEventListener("drop", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  const { items, files } = event.dataTransfer;
  const hasDirectory = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
  if (hasDirectory) panels.get(getActiveRoute()).rejectDrop();
  else dispatchFiles([...files], event.target.matches(".config input"));
});

$("#api-key").oninput = () => ($("#api-key output").value = "");
$("#api-key").onsubmit = async (event) => {
  event.preventDefault();
  try {
    await checkApiKey();
    $("#api-key output").value = "The server accepted the key.";
    for (const panel of panels.values()) if (panel.files.length) panel.submitJob();
  } catch (error) {
    $("#api-key output").value = error.message;
  }
};

showActiveTab();
await checkApiKey().catch(() => {}); // shows the key's form if the server requires one
await Promise.all([...panels.values()].map((panel) => panel.restoreJob()));
$("#loading").hidden = true;
$("main").hidden = false;

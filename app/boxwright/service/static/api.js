// The HTTP client. A request is `{ route, files, options }`; an option is a string or a File.

import { $ } from "./dom.js";

// An error with the problem JSON's `option_names` and `suggestions`.
export class JobError extends Error {
  constructor(message, { optionNames = [], suggestions = [], isMissingInput = false } = {}) {
    super(message);
    Object.assign(this, { optionNames, suggestions, isMissingInput });
  }
}

const NO_RESPONSE_MESSAGE = "The server did not respond. Check that it is running, and try again.";
const MAX_QUERY_VALUE_LENGTH = 1000; // proxies limit URL length, so longer values go in the form
const apiKeyInput = $("#api-key input");

export async function fetchResource(path, init) {
  const response = await fetch(path, init).catch(() => null);
  if (!response?.ok) throw new JobError(NO_RESPONSE_MESSAGE);
  return response;
}

// A header value is a byte string, so the key is encoded as UTF-8 with one character per byte.
const encodeApiKey = () =>
  String.fromCharCode(...new TextEncoder().encode(apiKeyInput.value.trim()));

// Throws, and shows the key's form, unless the server accepts the key or requires none.
export async function checkApiKey(signal) {
  const response = await fetchResource("auth", {
    headers: { "X-API-Key": encodeApiKey() },
    signal,
  });
  if (!(await response.json()).accepted) throw promptForApiKey();
}

function promptForApiKey() {
  $("#api-key").hidden = false;
  $("#api-key output").value = "";
  apiKeyInput.focus();
  if (apiKeyInput.value) return new JobError("The server rejected the API key.");
  return new JobError("Enter the server's API key to continue.", { isMissingInput: true });
}

function encodeRequest({ route, files, options }) {
  const url = new URL(route, location);
  const parts = [];
  for (const [name, value] of Object.entries(options)) {
    if (value instanceof File || value.length > MAX_QUERY_VALUE_LENGTH) parts.push([name, value]);
    else url.searchParams.set(name, value);
  }
  return { url, parts: [...parts, ...files.map((file) => ["file", file])] };
}

export function formatCurlCommand(request) {
  const quoteArgument = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const quoteFileName = (name) =>
    /^[\w.-]+$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
  const { url, parts } = encodeRequest(request);
  const flags = parts.map(([name, value]) =>
    value instanceof File
      ? `-F ${quoteArgument(`${name}=@${quoteFileName(value.name)}`)}`
      : `--form-string ${quoteArgument(`${name}=${value}`)}`,
  );
  if (apiKeyInput.value) flags.unshift('-H "X-API-Key: $BOXWRIGHT_API_KEY"');
  const readableUrl = url.href.replace(/%2C|%3A/g, decodeURIComponent); // both are valid in a query
  return ["curl", ...flags, quoteArgument(readableUrl)].join(" ");
}

// Returns the response body as a Blob. `onProgress` receives the uploaded fraction, from 0 to 1.
export async function postRequest(request, signal, onProgress) {
  if (!$("#api-key").hidden) await checkApiKey(signal); // before a possibly large upload
  const { url, parts } = encodeRequest(request);
  const body = new FormData();
  for (const part of parts) body.append(...part);

  signal.throwIfAborted();
  const xhr = new XMLHttpRequest(); // fetch reports no upload progress
  xhr.open("POST", url);
  xhr.responseType = "blob";
  xhr.setRequestHeader("X-API-Key", encodeApiKey());
  xhr.upload.onprogress = ({ loaded, total }) => signal.aborted || onProgress(loaded / total);
  signal.onabort = () => xhr.abort();
  await new Promise((resolve) => {
    xhr.onloadend = resolve;
    xhr.send(body);
  });
  if (xhr.status === 200) return xhr.response;
  throw xhr.status ? await parseProblem(xhr) : await diagnoseNetworkError(body);
}

async function parseProblem({ status, response }) {
  if (status === 401) return promptForApiKey();
  const problem = await new Response(response).json().catch(() => ({}));
  const detail = problem.detail ?? `The server or a proxy responded with status ${status}.`;
  return new JobError(detail, {
    optionNames: problem.option_names,
    suggestions: problem.suggestions,
  });
}

// A browser reports an unreadable file and an unreachable server identically.
async function diagnoseNetworkError(body) {
  for (const file of [...body.values()].filter((value) => value instanceof File)) {
    try {
      await file.slice(0, 1).arrayBuffer();
    } catch {
      return new JobError(`${file.name} has changed or moved since you chose it. Choose it again.`);
    }
  }
  return new JobError(NO_RESPONSE_MESSAGE);
}

// Keeps each job's files and options in IndexedDB, so that Back and Reload restore them.
// `history.state` cannot hold a File, so it holds only the key of this visit's records.

const RETENTION_MILLISECONDS = 24 * 60 * 60 * 1000;
const STORE_NAME = "jobs";

// The key is a timestamp, so expired records form one key range.
export const historyState = history.state ?? { visitKey: Date.now() + Math.random() };
history.replaceState(historyState, "");

const awaitRequest = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function openDatabase() {
  const request = indexedDB.open("boxwright");
  request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
  return awaitRequest(request);
}

const database = openDatabase();

// Storage may be disabled or full. The page then works without persistence.
async function accessStore(createRequest) {
  try {
    const transaction = (await database).transaction(STORE_NAME, "readwrite");
    return await awaitRequest(createRequest(transaction.objectStore(STORE_NAME)));
  } catch {
    return undefined;
  }
}

export const saveRecord = (name, value) =>
  accessStore((store) => store.put(value, [historyState.visitKey, name]));

export const loadRecord = (name) =>
  accessStore((store) => store.get([historyState.visitKey, name]));

accessStore((store) => store.delete(IDBKeyRange.upperBound([Date.now() - RETENTION_MILLISECONDS])));

// Recordings in IndexedDB. Audio is stored in parts, so that a dictation only ever adds to it.

let opening;

function open() {
  return (opening ??= new Promise((resolve, reject) => {
    const request = indexedDB.open("sonant", 1);
    request.onupgradeneeded = () => {
      request.result.createObjectStore("recordings", { keyPath: "id" });
      request.result.createObjectStore("audio");
    };
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  }));
}

// Resolves with the results of the requests that `work` returns, once all of it is committed.
async function transact(mode, work) {
  const transaction = (await open()).transaction(["recordings", "audio"], mode);
  const requests = work(transaction.objectStore("recordings"), transaction.objectStore("audio")) ?? [];
  transaction.commit(); // At once, since the page may be closing.
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("The write was aborted."));
  });
  return requests.map(({ result }) => result);
}

const partsOf = (id) => IDBKeyRange.bound([id, 0], [id, Infinity]);

// The parts before `firstNew` are stored already.
export function save(data, parts, firstNew) {
  return transact("readwrite", (recordings, audio) => {
    recordings.put(data);
    for (let index = firstNew; index < parts.length; index++) audio.put(parts[index], [data.id, index]);
  });
}

export function remove(id) {
  return transact("readwrite", (recordings, audio) => {
    recordings.delete(id);
    audio.delete(partsOf(id));
  });
}

export async function listIds() {
  return (await transact("readonly", (recordings) => [recordings.getAllKeys()]))[0];
}

export function load(id) {
  return transact("readonly", (recordings, audio) => [recordings.get(id), audio.getAll(partsOf(id))]);
}

// Resolves once no other tab has the recording, since each would overwrite the other's changes.
// The function that it gives lets go of it.
export function claim(id) {
  if (!navigator.locks) return Promise.resolve(() => {}); // They need localhost or HTTPS.
  return new Promise((resolve, reject) => {
    navigator.locks.request(`sonant ${id}`, () => new Promise((release) => resolve(release))).catch(reject);
  });
}

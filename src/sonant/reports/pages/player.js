// The one player of every report. A button with data-sound is a place that it can play.

const audio = document.querySelector("audio");
const sounds = [...document.querySelectorAll(".sound")];
const places = [...document.querySelectorAll("[data-sound]")]
  .map((button) => {
    const { sound, from = 0, to = Infinity } = button.dataset;
    return { button, sound: Number(sound), from: Number(from), to: Number(to) };
  })
  .sort((a, b) => a.sound - b.sound || a.from - b.from);

// A place inside a recording is played from this much earlier, so that it is heard in context.
const LEAD_IN_SECONDS = 1;
// For this long after a place has been played, the listener is still taken to be at it.
const LINGER_SECONDS = 2;

let loaded = -1;
let visited = null;
let askedFor = 0;
// A page may replace this, and add keys.
let revealPlace = (button) => button.closest("article")?.scrollIntoView({ block: "nearest" });
const KEYS = {
  " ": () => (loaded < 0 ? step(1) : audio.paused ? play() : audio.pause()),
  n: () => step(1),
  p: () => step(-1),
};

// A blob, since a data URL of hours of audio is slow to open and to seek in.
function load(sound) {
  if (sound === loaded) return;
  const [, type, encoded] = sounds[sound].textContent.split(/data:|;base64,/);
  const binary = atob(encoded);
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(new Blob([bytes], { type }));
  loaded = sound;
}

function play() {
  // A pause before the sound has begun rejects the promise, and is no fault.
  audio.play().catch((error) => {
    if (error.name !== "AbortError") throw error;
  });
}

function markVisited(place) {
  visited?.button.removeAttribute("aria-current");
  place?.button.setAttribute("aria-current", "true");
  visited = place;
}

function seek(seconds) {
  markVisited(null);
  audio.currentTime = askedFor = Math.max(seconds, 0);
}

function visit(place) {
  if (!place) return;
  load(place.sound);
  seek(place.from - LEAD_IN_SECONDS);
  markVisited(place);
  revealPlace(place.button);
  play();
}

// From the place last visited, since several may share a time; otherwise from the playhead.
function step(direction) {
  const now = audio.currentTime;
  const ahead = (place, slack = 0) =>
    (place.sound - loaded || place.from - now + slack) * direction >= 0;
  const at = places.indexOf(visited);
  if (direction > 0) visit(places.find((x, n) => n > at && ahead(x, visited ? LINGER_SECONDS : 0)));
  else if (visited && now < visited.to + LINGER_SECONDS) visit(places[at - 1]);
  else visit(places.findLast((place) => ahead(place)));
}

audio.addEventListener("seeking", () => {
  if (Math.abs(audio.currentTime - askedFor) > 0.05) markVisited(null);
});

// The browser's own controls keep every key to themselves, so a pointer leaves them no focus.
for (const type of ["focus", "play", "pause", "seeked", "volumechange"]) {
  audio.addEventListener(type, () => {
    if (!isTabbing) setTimeout(() => audio.blur());
  });
}
let isTabbing = false;
audio.addEventListener("pointermove", () => (isTabbing = false));

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  isTabbing = key === "tab";
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, key)) return;
  const controls = key === " " ? "audio, button, input, summary" : "audio";
  if ("np".includes(key) || !event.target.matches(controls)) {
    event.preventDefault();
    KEYS[key]();
  }
});

function onPress(button, action) {
  button.addEventListener("click", ({ detail: clicks }) => {
    action();
    if (clicks) button.blur(); // Space now pauses, and does not press the button again.
  });
}

for (const place of places) onPress(place.button, () => visit(place));
onPress(document.querySelector("#next"), () => step(1));
onPress(document.querySelector("#previous"), () => step(-1));

// Keeps the text of an alignment report in step with its audio.

const [audio, player, follow, strip, playhead, text, recording] = [
  "audio", "#player", "#follow", "#strip", "#playhead", "#text", "#recording",
].map((selector) => document.querySelector(selector));
const duration = Number(strip.dataset.duration);
// Words and untranscribed speech, in the order of the text, which is also that of time.
const marks = [...text.querySelectorAll("[data-start]")];
const spoken = marks.filter((mark) => !mark.matches(".unspoken"));
const buttons = [...document.querySelectorAll("[data-mark]")];
const startOf = (mark) => Number(mark.dataset.start);
const markOf = (button) => marks[button.dataset.mark];

// A browser may land just short of the time that it is asked for.
const SEEK_SLACK_SECONDS = 0.002;
// The highlight stays through a pause this long, so that it does not blink between words.
const HOLD_SECONDS = 0.3;

let highlighted = null;
let lastDoubt = null;
let frame = 0;

// A blob, since a data URL of hours of audio is slow to open and to seek in.
function loadAudio() {
  const binary = atob(recording.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
  audio.src = URL.createObjectURL(new Blob([bytes], { type: "audio/webm" }));
  recording.remove();
}

// The place in `spoken` of the last mark that has begun, or -1.
function currentPlace() {
  const now = audio.currentTime + SEEK_SLACK_SECONDS;
  let [low, high] = [0, spoken.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (startOf(spoken[middle]) <= now) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function reveal(mark) {
  const { top, bottom } = mark.getClientRects()[0];
  const covered = Math.max(player.getBoundingClientRect().bottom, 0);
  if (top < covered || bottom > innerHeight * 0.9) {
    scrollBy(0, top - (player.offsetHeight + (innerHeight - player.offsetHeight) / 3));
  }
}

function update() {
  const latest = spoken[currentPlace()];
  const sounding = latest && audio.currentTime < Number(latest.dataset.end) + HOLD_SECONDS;
  const mark = sounding ? latest : null;
  if (mark !== highlighted) {
    if (mark && follow.checked) reveal(mark);
    highlighted?.removeAttribute("aria-current");
    mark?.setAttribute("aria-current", "true");
    highlighted = mark;
  }
  // Rounded, so that most frames leave the page as it is.
  const share = `${((100 * audio.currentTime) / (duration || 1)).toFixed(1)}%`;
  for (const end of ["x1", "x2"]) {
    if (playhead.getAttribute(end) !== share) playhead.setAttribute(end, share);
  }
  // "timeupdate" comes four times a second, which would skip short words.
  cancelAnimationFrame(frame);
  if (!audio.paused) frame = requestAnimationFrame(update);
}

function seek(seconds, mark) {
  audio.currentTime = seconds;
  follow.checked = true;
  lastDoubt = null;
  update();
  mark ??= spoken[Math.max(currentPlace(), 0)];
  if (mark) reveal(mark);
}

function play() {
  // A pause before the sound has begun rejects the promise, and is no fault.
  audio.play().catch((error) => {
    if (error.name !== "AbortError") throw error;
  });
}

function playDoubt(button) {
  if (!button) return;
  seek(startOf(markOf(button)), markOf(button));
  lastDoubt = button;
  play();
}

// From the doubt last visited, since several may share a time; otherwise from the playhead.
function stepDoubt(step) {
  const ahead = (button) => step * (startOf(markOf(button)) - audio.currentTime) >= 0;
  if (lastDoubt) playDoubt(buttons[buttons.indexOf(lastDoubt) + step]);
  else playDoubt(step > 0 ? buttons.find(ahead) : buttons.findLast(ahead));
}

function stepWord(rightwards) {
  const place = currentPlace();
  const line = spoken[Math.max(place, 0)]?.parentElement;
  const mark = spoken[place + (line?.matches(":dir(rtl)") ? -rightwards : rightwards)];
  if (mark) seek(startOf(mark), mark);
}

const KEYS = {
  " ": () => (audio.paused ? play() : audio.pause()),
  arrowleft: () => stepWord(-1),
  arrowright: () => stepWord(1),
  n: () => stepDoubt(1),
  p: () => stepDoubt(-1),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (["arrowup", "arrowdown", "pageup", "pagedown", "home", "end"].includes(key)) {
    follow.checked = false;
  }
  const controls = key === " " ? "audio, button, input, summary" : "audio";
  if (key in KEYS && ("np".includes(key) || !event.target.matches(controls))) {
    event.preventDefault();
    KEYS[key]();
  }
});

// A reader who scrolls away is not pulled back.
for (const type of ["wheel", "touchmove"]) {
  addEventListener(type, () => (follow.checked = false), { passive: true });
}

text.addEventListener("click", ({ target }) => {
  if (target.dataset.start && getSelection().isCollapsed) {
    seek(startOf(target), target);
    play();
  }
});

text.addEventListener("mouseover", ({ target }) => {
  const { start, end, confidence } = target.dataset;
  const kind = target.getAttribute("aria-description");
  const parts = [kind, `${start} to ${end} s`, confidence && `confidence ${confidence}`];
  if (start) target.title = parts.filter(Boolean).join(", ");
});

strip.addEventListener("click", ({ clientX }) => {
  const { left, width } = strip.getBoundingClientRect();
  seek(((clientX - left) / width) * duration);
});

for (const button of buttons) {
  button.addEventListener("click", ({ detail: clicks }) => {
    playDoubt(button);
    if (clicks) button.blur(); // Space now pauses, and does not press the button again.
  });
}

for (const type of ["play", "seeking", "timeupdate"]) audio.addEventListener(type, update);
loadAudio();

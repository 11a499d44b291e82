// Keeps the text of an alignment report in step with its audio. It follows player.js.

const [player, follow, strip, playhead, text] = [
  "#player", "#follow", "#strip", "#playhead", "#text",
].map((selector) => document.querySelector(selector));
const duration = Number(strip.dataset.duration);
// Words and untranscribed speech, in the order of the text, which is also that of time.
const marks = [...text.querySelectorAll("[data-start]")];
const startOf = (mark) => Number(mark.dataset.start);
const spoken = marks.filter((x) => !x.matches(".instead") && startOf(x) < Number(x.dataset.end));

// A browser may land just short of the time that it is asked for.
const SEEK_SLACK_SECONDS = 0.002;
// The highlight stays through a pause this long, so that it does not blink between words.
const HOLD_SECONDS = 0.3;

let highlighted = null;
let frame = 0;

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

function show(mark) {
  follow.checked = true;
  update();
  mark ??= spoken[Math.max(currentPlace(), 0)];
  if (mark) reveal(mark);
}

revealPlace = (button) => show(marks[button.dataset.mark]);

function stepWord(rightwards) {
  const place = currentPlace();
  const line = spoken[Math.max(place, 0)]?.parentElement;
  const mark = spoken[place + (line?.matches(":dir(rtl)") ? -rightwards : rightwards)];
  if (!mark) return;
  seek(startOf(mark));
  show(mark);
}

KEYS.arrowleft = () => stepWord(-1);
KEYS.arrowright = () => stepWord(1);

addEventListener("keydown", ({ key }) => {
  if (["ArrowUp", "ArrowDown", "PageUp", "PageDown", "Home", "End"].includes(key)) {
    follow.checked = false;
  }
});

// A reader who scrolls away is not pulled back.
for (const type of ["wheel", "touchmove"]) {
  addEventListener(type, () => (follow.checked = false), { passive: true });
}

text.addEventListener("click", ({ target }) => {
  if (target.dataset.start && getSelection().isCollapsed) {
    seek(startOf(target));
    show(target);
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
  show();
});

for (const type of ["play", "seeking", "timeupdate"]) audio.addEventListener(type, update);
load(0);

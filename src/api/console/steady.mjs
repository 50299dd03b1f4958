// Keeps a click on what it was aimed at. While the pointer is over rows, their words stay current,
// but none comes, goes, moves or changes size.

/** @import { Child } from "./dom.mjs" */
import { byId, render, revise } from "./dom.mjs";
import { refresh } from "./poll.mjs";

const ROWS = "main :is(table, .concerns, .bar, .decision, .pipeline, .run)";
/** Whatever would push a row aside if its words grew. */
const SIZED = "header, #attention > *, .concerns li, .stack > *, .bar, .cell";
/** Long enough to cross the gap between two cards. */
const LINGER_MS = 500;

/** @type {{x: number, y: number} | null} */
let pointer = null;
let isHolding = false;
let leaving = 0;

/**
 * Draws what a poll brought.
 * @param {Element} place @param {Child[]} children
 */
export function redraw(place, ...children) {
  look();
  if (!isHolding || !place.hasChildNodes()) return render(place, ...children);
  pinSizes();
  if (!revise(place, ...children)) byId("held").hidden = false;
}

/** Lets the page catch up. */
export function letGo() {
  clearTimeout(leaving);
  leaving = 0;
  isHolding = false;
  for (const element of document.querySelectorAll("[style]")) element.removeAttribute("style");
  if (!byId("held").hidden) refresh();
  byId("held").hidden = true;
}

function look() {
  if (document.querySelector("dialog[open]")) return;
  if (pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(ROWS)) {
    clearTimeout(leaving);
    leaving = 0;
    isHolding = true;
  } else if (isHolding) {
    leaving ||= setTimeout(letGo, LINGER_MS);
  }
}

function pinSizes() {
  const loose = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(`:is(${SIZED}):not([style])`));
  const sizes = [...loose].map((element) => element.getBoundingClientRect());
  const main = byId("main");
  // A page that got shorter would scroll.
  main.style.minHeight = `${main.getBoundingClientRect().height}px`;
  loose.forEach(({ style }, index) => {
    style.width = `${sizes[index].width}px`;
    style.height = `${sizes[index].height}px`;
    style.overflowY = "clip";
  });
}

/** @param {PointerEvent} event */
function track(event) {
  const hasLeft = event.type === "pointerout" && !event.relatedTarget;
  pointer = hasLeft ? null : { x: event.clientX, y: event.clientY };
  look();
}

/** A press that only repeats the last would land on whatever that one brought up. @param {UIEvent} event */
function ignoreRepeat(event) {
  const isRepeat = event instanceof KeyboardEvent ? event.repeat && event.key === "Enter" : event.detail > 1;
  if (isRepeat && event.target instanceof Element && event.target.closest(":is(main, dialog) :is(button, a)")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

for (const type of /** @type {const} */ (["pointerover", "pointermove", "pointerout"])) addEventListener(type, track);
addEventListener("click", ignoreRepeat, { capture: true });
addEventListener("keydown", ignoreRepeat, { capture: true });
addEventListener("resize", letGo);
// Whoever steers by keyboard is not aiming with the pointer that they left behind.
addEventListener("keydown", ({ key }) => {
  if (!["Tab", "j", "k"].includes(key) || document.querySelector("dialog[open]")) return;
  pointer = null;
  letGo();
});

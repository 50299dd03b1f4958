// A run's files. Pictures are shown, and all are offered as downloads of a type that no browser runs.

import { fetchHide } from "./api.mjs";
import { h, render } from "./dom.mjs";
import { cause } from "./format.mjs";
import { button } from "./parts.mjs";

/** @typedef {{name: string, hide_id: string, media_type?: string, bytes?: number, read_as?: string}} File */

// SVG can hold a script, so it is no picture here.
const PICTURES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const LARGEST_PICTURE_BYTES = 32 * 1024 * 1024;

/** @param {File[]} [files] */
export function filesOf(files = []) {
  return files.length > 0 && h("div", { class: "files" }, files.map(entryOf));
}

/** @param {File} file */
function entryOf(file) {
  const note = h("span", { class: "muted" }, [file.media_type, file.read_as].filter(Boolean).join(", "));
  const report = (/** @type {unknown} */ error) => render(note, cause(error));
  const line = h("p", {}, button(`Download ${file.name}`, () => download(file).catch(report)), " ", note);
  return h("div", {}, line, isPicture(file) && picture(file, report));
}

/** Only a file that has been read has a type that is known, and not merely stated. @param {File} file */
function isPicture({ media_type = "", bytes = Infinity, read_as }) {
  return PICTURES.includes(media_type) && bytes <= LARGEST_PICTURE_BYTES && read_as !== "repeat";
}

/** An `img` cannot send the token, so the page fetches its bytes. @param {File} file @param {(error: unknown) => void} report */
function picture(file, report) {
  const image = h("img", { alt: file.name });
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  urlOf(file, file.media_type).then((url) => (image.src = url), report);
  return image;
}

/** @param {File} file */
async function download(file) {
  const url = await urlOf(file, "application/octet-stream");
  h("a", { href: url, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** @param {File} file @param {string} [type] */
async function urlOf(file, type) {
  return URL.createObjectURL(new Blob([await fetchHide(file.hide_id)], { type }));
}

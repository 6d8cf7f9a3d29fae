// Exporting a queue's messages to a file, and importing such a file.

import { BASE, call, member, query } from "./api.js";
import { confirmAfterDryRun } from "./dialogs.js";
import { h } from "./dom.js";
import { field, note, text } from "./parts.js";
import { followDryRun } from "./progress.js";

/** @import { Operation, Selection } from "./types.js" */
/** @import { Progress } from "./progress.js" */

/** How long the browser gets to start saving data that the page holds. */
const SAVING_MS = 60_000;

/** @param {string} href @param {string} name @returns {void} */
const download = (href, name) => h("a", { href, download: name }).click();

/** The type keeps the browser from showing a message as a page. @param {BlobPart[]} parts @param {string} name @returns {void} */
export function save(parts, name) {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  download(url, name);
  setTimeout(() => URL.revokeObjectURL(url), SAVING_MS);
}

/**
 * The browser fetches a whole queue itself, so that no part of it is held in the page.
 * @param {string} queue
 * @param {Selection & {limit?: number}} selection
 * @returns {Promise<void>}
 */
export async function exportMessages(queue, { sequences, ...terms }) {
  const [route, name] = [member("queues", queue), `${queue}.jsonl`];
  if (!sequences) return download(`${BASE}/${route}/export?${query(terms)}`, name);
  const lines = [];
  for (const sequence of sequences) {
    lines.push(await (await call("GET", `${route}/message?${query({ sequence })}`)).blob(), "\n");
  }
  save(lines, name);
}

/**
 * A file may be of any size, so this has no time limit.
 * @param {string} queue
 * @param {File | undefined} file
 * @param {object} terms
 * @param {AbortSignal} [signal]
 * @returns {Promise<Operation>}
 */
async function upload(queue, file, terms, signal) {
  const url = `${BASE}/${member("queues", queue)}/import?${query(terms)}`;
  const request = { method: "POST", body: file, headers: { "Content-Type": "application/x-ndjson" }, signal };
  const response = await fetch(url, request).catch(() => {
    throw new Error("the router has not taken the whole file");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `the router answered ${response.status}`);
  return answer;
}

/**
 * The dry run reads every line, so a bad one changes nothing. An import that is cut short leaves its
 * key in the browser, so that the same file goes on after the last line that was imported.
 * @param {string} queue
 * @param {Progress} progress
 * @returns {Promise<void>}
 */
export async function importMessages(queue, progress) {
  /** @type {HTMLLabelElement} */
  const chooser = field("File of JSON lines", "file", { type: "file", required: "" });
  const file = () => chooser.querySelector("input")?.files?.[0];
  const attempt = () => JSON.stringify(["import", queue, file()?.name, file()?.size, file()?.lastModified]);
  const confirmed = await confirmAfterDryRun({
    verb: "Import",
    explanation: ["Add the messages of an exported file to ", h("strong", {}, text(queue)), "."],
    fields: chooser,
    dryRun: async (_, report, stale) => {
      const resume_key = localStorage.getItem(attempt());
      const resumes = resume_key && note("warn", "An import of this file was cut short. This one goes on from there.");
      const checked = await upload(queue, file(), { dry_run: true, resume_key }, stale);
      await followDryRun(checked, (finding, mayGoAhead) => report([resumes, finding], mayGoAhead), stale);
      if (checked.state === "done" && checked.count === 0) localStorage.removeItem(attempt());
    },
  });
  if (!confirmed) return;
  const resume_key = localStorage.getItem(attempt()) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  localStorage.setItem(attempt(), resume_key);
  progress.say(note("plain", "The file is being sent. Keep this tab open."));
  const imported = await upload(queue, file(), { resume_key });
  if (imported.state === "done") localStorage.removeItem(attempt());
  await progress.follow(imported);
}

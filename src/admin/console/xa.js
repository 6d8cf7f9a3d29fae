// The XA branches that wait for their transaction manager, and deciding them in its place.

import { call, get } from "./api.js";
import { closeButton, openDialog } from "./dialogs.js";
import { h, show } from "./dom.js";
import { age, messageCount, refusal, shortName } from "./format.js";
import { badge, card, count, heading, note, refreshNow, table } from "./parts.js";

/** @import { Content, XaBranch } from "./types.js" */

const MAX_ROWS = 200;

/** By route: the button's label, what the operator must be sure of, and the result. */
const ACTIONS = {
  commit: ["Commit", "Do so only if the transaction's other resources have committed.", "committed"],
  rollback: ["Roll back", "Do so only if the transaction's other resources have not committed.", "rolled back"],
  forget: ["Forget", "Its transaction manager can then no longer learn what was decided.", "forgotten"],
};

/** @param {keyof typeof ACTIONS} action @param {XaBranch} branch @returns {Promise<Content>} what has happened, if the operator has confirmed */
async function decide(action, { xid, sends, acknowledgements }) {
  const [label, caution, done] = ACTIONS[action];
  const form = h("form", { method: "dialog" },
    h("p", {}, `The branch sends ${messageCount(sends)} and acknowledges ${count(acknowledgements)}. ${caution}`),
    h("p", {}, shortName(xid)),
    h("div.row", {}, closeButton(), h("button.bad", { value: "yes" }, label)));
  if ((await openDialog("dialog.card.question", label, form)) !== "yes") return null;
  await call("POST", `xa/${action}`, { xid });
  return note("good", `The branch is ${done}.`);
}

/** @type {import("./parts.js").Page} */
export function xa() {
  const [list, outcome] = [h("div"), h("div.outcomes", { role: "status" })];

  /** @param {keyof typeof ACTIONS} action @param {XaBranch} branch @returns {Content} */
  function button(action, branch) {
    const onclick = async () => {
      show(outcome, await decide(action, branch).catch(refusal));
      refreshNow();
    };
    // A refresh keeps a button that looks the same, with its handler. The attribute tells them apart.
    return h("button.small", { onclick, "data-request": `${action} ${branch.xid}` }, ACTIONS[action][0]);
  }

  /** @type {[string, (branch: XaBranch) => Content, boolean?][]} */
  const columns = [
    ["Xid", ({ xid }) => shortName(xid)],
    ["State", ({ state }) => badge(state === "prepared" ? "warn" : "plain", state.replace("-", " "))],
    ["Client", ({ client_id, user }) => [shortName(client_id), user && h("div.soft", {}, shortName(user))]],
    ["Age", ({ age_ms }) => age(age_ms), true],
    ["Sends", ({ sends }) => count(sends), true],
    ["Acknowledges", ({ acknowledgements }) => count(acknowledgements), true],
    ["", (branch) => (branch.state === "prepared" ? [button("commit", branch), " ", button("rollback", branch)] : button("forget", branch)), true],
  ];

  /** @returns {Promise<void>} */
  async function refresh() {
    /** @type {XaBranch[]} */
    const branches = await get("xa");
    show(list, table(columns, branches.slice(0, MAX_ROWS), "No branch is prepared.", branches.length));
  }

  const title = heading("XA", "A prepared branch holds its messages until its transaction manager, or you, decide.");
  return { content: [title, card(null, outcome, list)], refresh };
}

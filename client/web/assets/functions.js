// The hottest functions of what the flame graph shows.

import { element, find, show, table } from "./dom.js";
import { baseName, exact, shareBar } from "./format.js";
import { functionsOf } from "./profile.js";

const MAX_ROWS = 100;

/** @param {import("./profile.js").Graph} graph */
export function showFunctions(graph) {
  const whole = graph.total[0];
  const rows = functionsOf(graph)
    .slice(0, MAX_ROWS)
    .map(({ label, self, total, calls }) => ({
      key: label.name,
      cells: [
        label.name,
        baseName(label.file),
        shareBar(self, whole),
        shareBar(total, whole),
        exact(self),
        exact(calls),
      ],
    }));
  show(
    find("functions", HTMLElement),
    rows.length
      ? table(
          [
            ["Function", "code wide"],
            ["File", "faint"],
            ["Self"],
            ["With callees"],
            ["Own instructions", "number"],
            ["Calls", "number"],
          ],
          rows,
        )
      : element("p", "empty", "No function has run in this span."),
  );
}

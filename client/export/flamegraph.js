// Zoom and search, inside the SVG of `auxtrace export --format flamegraph`.
"use strict";
(() => {
  // In preorder: a frame comes after the frames that hold it.
  const boxes = Array.from(document.querySelectorAll(".frame"), (element) => ({
    element,
    name: element.querySelector("text")?.textContent ?? "",
    left: Number(element.getAttribute("data-left")),
    count: Number(element.getAttribute("data-count")),
    y: Number(element.getAttribute("y")),
  }));
  const all = /** @type {(typeof boxes)[number]} */ (boxes[0]);
  const field = /** @type {HTMLInputElement} */ (document.getElementById("search"));
  const line = /** @type {Element} */ (document.getElementById("status"));
  const hint = line.textContent;
  let summary = hint;

  /** @param {typeof all} target */
  function zoom(target) {
    for (const { element, left, count, y } of boxes) {
      const overlaps = left < target.left + target.count && target.left < left + count;
      const above = y < target.y;
      element.classList.toggle("hidden", !overlaps);
      element.classList.toggle("above", above);
      if (overlaps) {
        element.setAttribute("x", `${above ? 0 : (100 * (left - target.left)) / target.count}%`);
        element.setAttribute("width", `${above ? 100 : (100 * count) / target.count}%`);
      }
    }
  }

  /**
   * @param {string} text
   * @returns {(name: string) => boolean}
   */
  function matcher(text) {
    try {
      const pattern = new RegExp(text);
      return (name) => name.includes(text) || pattern.test(name);
    } catch {
      return (name) => name.includes(text);
    }
  }

  function search() {
    const matches = matcher(field.value);
    let matched = 0;
    let countedUntil = 0;
    for (const box of boxes) {
      const match = field.value !== "" && box !== all && matches(box.name);
      box.element.classList.toggle("match", match);
      if (match && box.left >= countedUntil) {
        matched += box.count;
        countedUntil = box.left + box.count;
      }
    }
    const share = ((100 * matched) / Math.max(all.count, 1)).toFixed(2);
    summary = field.value === "" ? hint : `Matched: ${matched} instructions (${share}%)`;
    line.textContent = summary;
  }

  for (const box of boxes) {
    box.element.addEventListener("click", () => zoom(box));
    box.element.addEventListener("mouseenter", () => {
      line.textContent = box.element.querySelector("title")?.textContent ?? "";
    });
    box.element.addEventListener("mouseleave", () => {
      line.textContent = summary;
    });
  }
  field.addEventListener("input", search);
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      zoom(all);
    } else if (event.key === "/" && event.target !== field) {
      event.preventDefault();
      field.focus();
    }
  });
})();

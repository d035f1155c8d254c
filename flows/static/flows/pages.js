// Conveniences only: every page works without this script.
"use strict";
{
  function enableSelection(form) {
    const rows = [...form.querySelectorAll("[name=id]")];
    const page = form.querySelector("[data-tick-page]");
    const all = form.querySelector("[name=all]");
    if (!all) return;

    function refresh() {
      const ticked = rows.filter((row) => row.checked).length;
      page.checked = ticked === rows.length;
      page.indeterminate = ticked > 0 && !page.checked;
      for (const button of form.querySelectorAll("[name=action]")) button.disabled = !ticked && !all.checked;
    }

    form.addEventListener("change", ({ target }) => {
      if (target === all || target === page) for (const row of rows) row.checked = target.checked;
      if (target !== all) all.checked = false;
      refresh();
    });
    page.hidden = false;
    // Going back restores the ticks only after the page has loaded.
    window.addEventListener("pageshow", () => setTimeout(refresh));
    refresh();
  }

  function enableEditor(editor) {
    const text = editor.querySelector("textarea");
    const gutter = editor.querySelector(".flows-lines");
    const problems = [...document.querySelectorAll("[data-line]")];

    function number() {
      const count = text.value.split("\n").length;
      while (gutter.childElementCount < count) {
        const line = gutter.appendChild(document.createElement("div"));
        line.textContent = gutter.childElementCount;
      }
      while (gutter.childElementCount > count) gutter.lastChild.remove();
      text.rows = Math.max(count + 1, 12);
      text.scrollTop = 0;
    }

    number();
    text.addEventListener("input", number);
    for (const link of problems) {
      const line = Number(link.dataset.line);
      const mark = gutter.children[line - 1];
      if (!mark) continue;
      mark.classList.add("has-problem");
      mark.title += `${link.nextElementSibling.firstChild.textContent}\n`;
      link.addEventListener("click", (event) => {
        event.preventDefault();
        const before = text.value.split("\n", line - 1).reduce((length, each) => length + each.length + 1, 0);
        const at = before + Number(link.dataset.column) - 1;
        text.focus({ preventScroll: true });
        text.setSelectionRange(at, at);
        mark.scrollIntoView({ block: "center" });
      });
    }
  }

  function centre(inner, outer) {
    const [part, whole] = [inner.getBoundingClientRect(), outer.getBoundingClientRect()];
    if (part.right > whole.right || part.left < whole.left) outer.scrollLeft += part.left - whole.left - (whole.width - part.width) / 2;
    if (part.bottom > whole.bottom) outer.scrollTop += part.top - whole.top - 200;
  }

  document.querySelectorAll("[data-selectable]").forEach(enableSelection);
  document.querySelectorAll(".flows-editor").forEach(enableEditor);
  for (const [inner, outer] of [[".is-occupied", ".flows-canvas"], ["[aria-current]", ".flows-sections"]]) {
    const found = document.querySelector(`${outer} ${inner}`);
    if (found) centre(found, found.closest(outer));
  }
}

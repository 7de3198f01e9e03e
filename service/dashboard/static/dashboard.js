// Every page works without this. It adds the theme switch, copying, and updates in place.
"use strict";

const root = document.documentElement;
const POLL_MILLISECONDS = 1000;

root.classList.add("scripted");
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    // Over plain HTTP, only loopback has a clipboard.
    getSelection().selectAllChildren(source);
    source.scrollIntoView();
    button.textContent = "Selected: now copy it";
  }
}

// Swaps the content, and keeps the reader's focus, scrolling and open sections.
function replace(old, fresh) {
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = [...old.querySelectorAll(".scroller")].map((area) => [area.scrollLeft, area.scrollTop]);
  for (const open of old.querySelectorAll("details[open][id]")) fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroller").forEach((area, i) => area.scrollTo(...(scrolled[i] ?? [0, 0])));
  if (!focused) return;
  const same = (other) => ["id", "href", "aria-label"].every((name) => other.getAttribute(name) === focused.getAttribute(name));
  [...fresh.querySelectorAll(focused.tagName)].find(same)?.focus({ preventScroll: true });
}

async function follow() {
  let shown = null;
  let pause = POLL_MILLISECONDS;
  while (document.querySelector("#content[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) continue;
    const start = performance.now();
    // A service that is restarting will answer a later try.
    const html = await fetch(location.href).then((answer) => (answer.ok ? answer.text() : shown)).catch(() => shown);
    pause = Math.max(POLL_MILLISECONDS, 8 * (performance.now() - start)); // watching must not slow the work
    if (html === shown) continue;
    shown = html;
    const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("content");
    if (fresh) replace(document.getElementById("content"), fresh);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-switch-theme]")) switchTheme();
  if (target.matches("[data-copy]")) copy(target);
});
document.addEventListener("DOMContentLoaded", follow);

// Every page works without this. It keeps them live, asks before a loss, and copies commands.

const REFRESH_MS = 2000;
const live = document.querySelector("#live");
let isPressing = false;

/** What someone is reading or using stays as it is. */
function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && selection.containsNode(region, true);
  return isPressing || isSelected || region.querySelector("button:hover") !== null;
}

/** The keyboard stays on the same control. If that has gone, it must not land on another. */
function replace(region, next) {
  const focused = region.contains(document.activeElement) && document.activeElement;
  const identity = (control) => control.ariaLabel ?? (control.form ?? control.cloneNode()).outerHTML;
  const twin =
    focused && [...next.querySelectorAll(focused.tagName)].find((it) => identity(it) === identity(focused));
  region.replaceWith(next);
  if (focused && !twin) next.tabIndex = -1;
  if (focused) (twin ?? next).focus({ preventScroll: true });
}

function nameOrigin() {
  for (const place of document.querySelectorAll("[data-origin]")) place.textContent = location.origin;
}

async function refresh() {
  const response = await fetch(location.href).catch(() => null);
  if (response?.redirected) return location.reload();
  document.querySelector("#offline").hidden = response?.ok ?? false;
  if (!response?.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (!next || isInUse(region)) continue;
    for (const fold of region.querySelectorAll("details"))
      next.querySelector(`#${fold.id}`)?.toggleAttribute("open", fold.open);
    if (next.isEqualNode(region)) continue;
    const offsets = [...region.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
    replace(region, next);
    for (const [index, table] of next.querySelectorAll(".scroll").entries())
      table.scrollLeft = offsets[index] ?? 0;
  }
  nameOrigin();
}

async function keepLive() {
  if (live.checked && !document.hidden) await refresh().catch(() => {});
  setTimeout(keepLive, REFRESH_MS);
}

if (live && document.querySelector("[data-live]")) {
  live.checked = sessionStorage.getItem("live") !== "off";
  live.addEventListener("change", () => sessionStorage.setItem("live", live.checked ? "on" : "off"));
  live.parentElement.hidden = false;
  setTimeout(keepLive, REFRESH_MS);
}

for (const kind of ["pointerdown", "pointerup", "pointercancel"]) {
  addEventListener(kind, () => {
    isPressing = kind === "pointerdown";
  });
}

addEventListener("submit", (event) => {
  const { warning } = event.target.dataset;
  if (warning && !confirm(warning)) event.preventDefault();
});

// A preview stands for the form as it was.
document.querySelector("#replay .fields")?.addEventListener("input", () => {
  for (const part of document.querySelectorAll("#replay .fields ~ *")) part.remove();
});

addEventListener("click", ({ target: button }) => {
  if (!button.matches("[data-copy]")) return;
  const text = document.getElementById(button.dataset.copy) ?? button.previousElementSibling;
  // The clipboard's own API is absent from pages on plain HTTP.
  getSelection().selectAllChildren(text);
  if (!document.execCommand("copy")) return;
  getSelection().removeAllRanges();
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
});

nameOrigin();

// The demo's link has the token after the #, which reaches no server and no log.
const [login, token] = [
  document.querySelector("#login"),
  new URLSearchParams(location.hash.slice(1)).get("token"),
];
if (login && token) {
  history.replaceState(null, "", location.pathname);
  login.elements.token.value = token;
  login.submit();
}
